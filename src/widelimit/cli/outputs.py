"""The files that commands write. They are checked before the work starts, so that neither it nor a file is lost."""

import csv
import os
import re
from pathlib import Path

import numpy as np

from widelimit.errors import InputError
from widelimit.support.disk import check_replaceable, unlike_a_model

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
FIGURE_STARTS = (b"\x89PNG", b"\xff\xd8", b"%PDF", b"<?xml", b"<svg")
OWN_HEADING = re.compile(  # after a colon comes the name of a class or a target
    r"(label|prediction|probability|deviation|lower|upper)( \d+|: .*)?|unfamiliar", re.DOTALL
)


def check_output(path: Path | None, suffixes: tuple[str, ...] | None, *inputs: Path | None) -> None:
    """Without `suffixes` it is a fitted model. What exists is replaced only if a command could have written it."""
    if path is None:
        return
    if suffixes and path.suffix.casefold() not in suffixes:
        raise InputError(f"{path}: expected a name that ends in {' or '.join(suffixes)}")
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: the folder {folder} does not exist or is not writable; create it, or choose another")
    if path.is_dir() and not (suffixes and path.suffix.casefold() == ".zarr"):
        raise InputError(f"{path}: it is a folder; name a file")
    if path.exists() and any(each and each.exists() and _is_read_with(path, each) for each in inputs):
        raise InputError(f"{path}: it is also an input, and would be overwritten; choose another name")
    check_replaceable(path, _users_own if suffixes else unlike_a_model)


def _is_read_with(path: Path, source: Path) -> bool:
    """It is that file, or a picture in one of that folder's classes."""
    is_in_a_class = source.resolve() in path.resolve().parent.parents
    return path.samefile(source) or (is_in_a_class and path.suffix.casefold() == ".png")


def _users_own(path: Path) -> str | None:
    """What the file is, if it is data that no command writes."""
    with path.open("rb") as file:
        start = file.read(2**16)
        file.seek(max(file.tell(), path.stat().st_size - 2**16))
        ends = start + file.read()
    if start.startswith(FIGURE_STARTS):
        return None if b"Matplotlib" in ends else "a picture or a document, and no plot"
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return None if _may_be_kernel(path) else "an array, and no kernel"
    if path.suffix.casefold() != ".csv":
        return "a file of another kind"
    return None if _holds_predictions(path) else "not a table of widelimit's predictions alone"


def _holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            headings = next(csv.reader(file), [])
        except csv.Error:
            return False
    has_predictions = headings[:1] == ["image"] and any(each.startswith("prediction") for each in headings)
    return has_predictions and len({*headings}) == len(headings) and all(map(OWN_HEADING.fullmatch, headings[1:]))


def _may_be_kernel(path: Path) -> bool:
    """It holds floats, and is shaped (n1, n2, *spatial, *spatial). A table of floats passes for one."""
    try:
        array = np.load(path, mmap_mode="r")
    except ValueError:
        return False
    half = (array.ndim - 2) // 2
    are_images = array.ndim > 2 and array.shape[0] != array.shape[1] <= 4
    is_shaped = array.ndim >= 2 and array.shape[2 : 2 + half] == array.shape[2 + half :]
    return array.dtype.kind == "f" and is_shaped and not are_images
