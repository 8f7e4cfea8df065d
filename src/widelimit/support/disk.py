"""Paths as users write them, and the one way in which a file is replaced."""

import contextlib
import glob
import io
import os
import re
import stat
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from widelimit.errors import InputError, shown

PathLike = str | os.PathLike[str]

URL = re.compile(r"[a-z][a-z0-9+.-]+:[/\\]", re.IGNORECASE)  # pathlib drops the second slash; one letter is a drive
DRAFT_SUFFIX = ".partial"


def local_path(path: PathLike) -> Path:
    """With `~` as the home folder. An address such as s3://bucket is refused."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path: expected the name of a file or folder, got {shown(path)}")
    expanded = Path(os.path.expanduser(path))
    if os.path.exists(path) and not expanded.exists():  # a folder may really be named ~
        return Path(path)
    if URL.match(os.fspath(path)) and not expanded.exists():
        raise InputError(f"{path}: widelimit reads and writes local files only; give a path on a mounted disk")
    return expanded


def check_replaceable(path: Path, unlike: Callable[[Path], str | None]) -> None:
    """`unlike` says what a file is, if it is of another kind than the one to be written."""
    if path.is_file() and path.stat().st_size and (what := unlike(path)):
        raise InputError(f"{path}: it exists and is {what}, so it is left as it is; choose another name, or delete it")


def unlike_a_model(path: Path) -> str | None:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if {"weights_.npy", "model.weights_.npy"} & set(archive.namelist()):
            return None
    return "no fitted model"


class _CheckedWriter(io.BufferedWriter):
    """Hides its descriptor. Given one, NumPy writes through C's stdio, and overlooks a failure of the last write."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole. A link stays, and so do mode and owner."""
    target = Path(os.path.realpath(local_path(path)))
    try:
        if target.exists() and not target.is_file():  # a device or a pipe can only be written to
            with _CheckedWriter(io.FileIO(target, "w")) as file:
                yield file
        else:
            with _draft_of(target) as file:
                yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def remove_dead_drafts(target: Path) -> None:
    """Those that killed processes left of this file."""
    import psutil

    prefix = _draft_prefix(target)
    for draft in target.parent.glob(f"{glob.escape(prefix)}*{DRAFT_SUFFIX}"):
        writer = re.fullmatch(r"(\d{1,9})-[0-9a-f]{8}", draft.stem.removeprefix(prefix))
        if writer and not psutil.pid_exists(int(writer[1])):
            with contextlib.suppress(OSError):
                draft.unlink()


def _draft_prefix(target: Path) -> str:
    return f".{target.name[:50]}."  # short enough for any file system


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    remove_dead_drafts(target)
    draft = target.with_name(f"{_draft_prefix(target)}{os.getpid()}-{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}")
    try:
        with _CheckedWriter(raw := io.FileIO(draft, "x")) as file:
            if target.exists():
                _copy_access(target.stat(), draft)
            yield file
            file.flush()
            os.fsync(raw.fileno())  # a network disk may report that it is full only now
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    """As far as this user and this file system allow."""
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
