"""Running jobs on Dask."""

import importlib
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from widelimit.errors import InputError, optional_package, shown, whole_number

Key = TypeVar("Key")


def map_on_cluster(client: Any, work: Callable, jobs: Iterator[tuple[Key, tuple]]) -> Iterator[tuple[Key, Any]]:
    """Each job's key with its result, as they finish.

    A job carries its own arguments, which the scheduler keeps, so a lost worker's jobs simply run again. Only enough
    are submitted to keep the workers busy, and no file system is shared.
    """
    distributed = optional_package("distributed", "dask", "a cluster")
    if not isinstance(client, distributed.Client):
        raise InputError(f"client: expected a distributed.Client, got {shown(client)}")
    checked = _check_versions(client)
    keys: dict[Any, Key] = {}
    finished = distributed.as_completed(loop=client.loop)

    def top_up() -> None:
        for key, arguments in islice(jobs, max(2 * sum(client.nthreads().values()) + 2 - len(keys), 0)):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = client.submit(work, *arguments, pure=False)
            keys[future] = key
            finished.add(future)

    try:
        top_up()
        for future in finished:
            if not checked.issuperset(client.nthreads()):  # a batch system's workers come late
                checked = _check_versions(client)
            yield keys.pop(future), future.result()
            top_up()
    except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
        raise ConnectionError(f"the cluster gave up on a tile ({error}); run this again, and it resumes") from None
    finally:
        if keys and client.status == "running":
            client.cancel(list(keys))


def _check_versions(client: Any) -> set[str]:
    """Returns the workers that were checked. The scheduler unpickles each job too, so it needs the same widelimit."""

    def installed_version() -> str | None:  # nested, so that it travels as code and not as a name in widelimit
        try:
            return importlib.import_module("widelimit").__version__
        except ImportError:
            return None

    ours = installed_version()
    versions = {"the scheduler": client.run_on_scheduler(installed_version)}
    workers = client.run(installed_version, on_error="ignore")  # one that is lost meanwhile does no harm
    versions |= {f"the worker {address}": version for address, version in workers.items()}
    for place, version in versions.items():
        if version != ours:
            found = "lacks widelimit" if version is None else f"has widelimit {version}"
            raise InputError(f"client: {place} {found}; install widelimit {ours} on the scheduler and on every worker")
    return set(workers)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Processes that start meanwhile ignore Ctrl-C for good, and are closed in order by this one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    """A client of the scheduler at an address, or of a new cluster on the loopback interface, or None."""
    if scheduler is None and workers is None:
        yield None
        return
    if scheduler is not None and workers is not None:
        raise InputError("`scheduler=` joins a cluster and `workers=` starts one; give only one of them")
    distributed = optional_package("distributed", "dask", "a cluster")
    if scheduler is not None:
        with distributed.Client(scheduler, timeout=10) as client:
            yield client
        return
    with _deaf_to_interrupts():
        cluster = distributed.LocalCluster(
            n_workers=whole_number("workers", workers, most=1024),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Dask serves its health checks in any case
            silence_logs=logging.CRITICAL,
        )
    with cluster, distributed.Client(cluster) as client:
        yield client
