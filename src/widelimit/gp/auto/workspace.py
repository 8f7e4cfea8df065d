"""The folder in which a fit keeps its kernels, so that it resumes. It may hold the user's own files too."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from widelimit.errors import InputError
from widelimit.kernels import speed
from widelimit.support.disk import PathLike, local_path

LOCK = ".widelimit-fit.lock"


class Workspace:
    """It serves as a path, so a caller may hold it for longer than the fit that it is given to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[Path] = set()  # what this fit made, or took up once its content proved it a killed fit's

    def __fspath__(self) -> str:
        return str(self.folder)

    def time_factor(self, dtype: str) -> float:
        """An unfinished search keeps its own, so that it makes the same plan on another machine."""
        file = self.folder / f"pace-{dtype}.txt"
        if file.exists() and speed.read_factor(file) is None:  # it is the user's
            return speed.time_factor(dtype)
        self.used.add(file)
        return speed.kept_factor(file, lambda: speed.time_factor(dtype))


@contextlib.contextmanager
def workspace(store: PathLike | None) -> Iterator[Workspace | None]:
    """For one fit at a time. If that succeeds, what it used is deleted, and nothing else."""
    if store is None or isinstance(store, Workspace):
        yield store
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
