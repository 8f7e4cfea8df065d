import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded", derandomize=True, database=None, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread_for_each_library():
    """Test processes run side by side, and spinning threads would slow them all. By now the libraries are loaded."""
    threadpool_limits(1)


@pytest.fixture(scope="session", autouse=True)
def rare_garbage_collection():
    """Compiling makes millions of objects, and each full collection would walk all the libraries' as well."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def one_pace_on_every_machine():
    """So that a search's plan does not depend on the machine's speed, and nothing is written to the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("widelimit.automatic.estimator.machine_pace", lambda dtype, store, say: 1.5)
        yield


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    return data.images[order, None] / 16, data.target[order]
