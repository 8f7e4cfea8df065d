import contextlib
import gc
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from widelimit.kernels import speed
from widelimit.support.progress import showing

settings.register_profile(
    "seeded", derandomize=True, database=None, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread_for_each_library():
    """Test processes run side by side, and spinning threads would slow them all. By now the libraries are loaded."""
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):  # which would otherwise set its own number at first use
        torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def rare_garbage_collection():
    """Compiling makes millions of objects, and each full collection would walk all the libraries' as well."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def one_speed_on_every_machine(tmp_path_factory):
    """So that a search's plan does not depend on the machine, and nothing is written to the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for dtype in ("float32", "float64"):
            speed.kept_factor(speed._file(dtype), lambda: 1.5)
        yield


@pytest.fixture(scope="session", autouse=True)
def a_clock_that_is_never_late():
    """So that a search does not depend on how busy the machine is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("widelimit.gp.auto.schedule.perf_counter", lambda: 0.0)
        yield


@pytest.fixture
def on_progress(monkeypatch):
    """A context in which `listener` gets the name of the work and the fraction of it that is done."""

    @contextlib.contextmanager
    def listening(listener):
        def update(bar, amount):
            bar.n += amount
            listener(bar.desc, bar.n / bar.total)

        with monkeypatch.context() as patch, showing(True):
            patch.setattr("tqdm.tqdm.update", update)
            yield

    return listening


@pytest.fixture
def jax_in_float64():
    import jax

    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    return data.images[order, None] / 16, data.target[order]
