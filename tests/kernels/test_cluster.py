import os

import distributed
import numpy as np
import psutil
import pytest

import widelimit as wl
from widelimit.kernels.store.cluster import connected


@pytest.mark.slow
def test_a_killed_worker_costs_only_its_tiles(tmp_path, digits, on_progress):
    net, x = wl.preset("digits"), digits[0][:160]
    expected = wl.kernel(net, x)
    with connected(None, 2) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_midway(_, fraction):
            if fraction > 0.3 and victims:
                psutil.Process(victims.pop()).kill()

        listening = psutil.Process().net_connections("inet")
        assert {each.laddr.ip for each in listening if each.status == "LISTEN"} == {"127.0.0.1"}
        with on_progress(kill_midway):
            stored = wl.store_gram(tmp_path / "k.zarr", net, x, tile=16, client=client)
    assert not victims
    np.testing.assert_array_equal(stored, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "version", "message"),
    [("scheduler", None, "scheduler lacks widelimit"), ("worker", "0.0.1", "worker .* has widelimit 0.0.1")],
)
def test_a_cluster_without_this_widelimit(place, version, message, tmp_path):
    def pretend():
        import sys
        import types

        sys.modules["widelimit"] = version and types.SimpleNamespace(__version__=version)

    with (
        distributed.SubprocessCluster(host="127.0.0.1", n_workers=1, dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(1)
        (client.run_on_scheduler if place == "scheduler" else client.run)(pretend)
        with pytest.raises(wl.InputError, match=f"{message}; install widelimit {wl.__version__}"):
            wl.store_gram(tmp_path / "k.zarr", wl.Network(wl.Dense()), [[1.0]], client=client)
