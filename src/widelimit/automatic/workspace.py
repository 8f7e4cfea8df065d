"""The folder in which a fit keeps its kernels, so that it resumes. It may hold the user's own files too."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from widelimit.disk import PathLike, local_path
from widelimit.errors import InputError

LOCK = ".widelimit-fit.lock"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[Path] = set()  # what this fit made, or took up once its content proved it a killed fit's


@contextlib.contextmanager
def workspace(store: PathLike | None) -> Iterator[Workspace | None]:
    """For one fit at a time. If that succeeds, what it used is deleted, and nothing else."""
    if store is None:
        yield None
        return
    space = Workspace(folder := local_path(store))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: a fit needs that name for its folder, and it is a file; move it, or name another")
    was_made_by_user = folder.exists() and not any(folder.iterdir())
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another fit is at work there; wait for it, or give this one another name"
        ) from None
    try:
        yield space
        for path in space.used:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
    finally:
        lock.release()
        with contextlib.suppress(OSError):  # it is not empty
            (folder / LOCK).unlink(missing_ok=True)
            if not was_made_by_user:
                folder.rmdir()
