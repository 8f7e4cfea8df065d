"""What a folder holds: batches, IDX files, Parquet shards, or pictures in splits and classes."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from widelimit.data import cifar, idx, parquet
from widelimit.data.contents import SPLITS, Contents, Request, split_named
from widelimit.data.kinds import PICTURE_SIGNATURE, PICTURE_SUFFIXES
from widelimit.data.pictures.stack import PictureStack
from widelimit.errors import InputError, counted, shown, warn

BATCHES = {"train": r"data_batch_\d+|train", "test": "test_batch|test", "val": "val_batch"}
# Names that say what kind of file a folder holds, and not what its pictures show.
NO_CLASS = re.compile(
    r"(all|raw|new)?[-_ ]?(images?|imgs?|pictures|pics|photos|files|data|masks|labels|annotations|unknown|unlabell?ed)"
    r"[-_ ]?\d*",
    re.IGNORECASE,
)
# These start as pictures do, but are a backup, a thumbnail or a camera's raw twin of one.
TWINS = re.compile(r".*(~|\.(bak|old|orig|tmp|part|thm|dng|nef|cr2|arw|pef|srw|ovr)|_original)", re.IGNORECASE)
UNREAD_PICTURES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".exr", ".tga")


def read_folder(folder: Path, request: Request, root: Path | None = None) -> Contents:
    """The pictures' names start from `root`, or else from the folder."""
    entries = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry.name))
    if packed := _read_packed([entry for entry in entries if entry.is_file()], request):
        return packed
    subfolders = [entry for entry in entries if entry.is_dir()]
    if raw := [each for each in subfolders if each.name.casefold() == "raw" and any(each.glob("*idx3*"))]:
        return read_folder(raw[0], request)  # as torchvision keeps MNIST
    pictured = [each for each in subfolders if any(map(_is_picture, _files(each)))]
    inner = _split_folder(pictured, request.split)
    new_root = None
    if inner is None and not any(entry.is_file() and _is_picture(entry) for entry in entries):
        inner = _wrapped_folder(pictured or subfolders)
        new_root = root or folder
    if inner is None:
        return _read_pictures(folder, request, root or folder)
    contents = read_folder(inner, request, new_root)
    contents.notes.insert(0, f"folder {inner.name!r}")
    return contents


def picture_files(paths: list[Path], root: Path, request: Request) -> Contents:
    names = [path.relative_to(root).as_posix() for path in paths]
    stack = PictureStack(names, lambda index: paths[index].open("rb"), request.size)
    return Contents(stack, layout="first", sources=np.array(names), root=root)


def _read_packed(files: list[Path], request: Request) -> Contents | None:
    def named(pattern: str) -> list[Path]:
        return [file for file in files if re.fullmatch(pattern, file.name.casefold())]

    split = "|".join(SPLITS[request.split])
    if batches := [file for file in named(rf"({BATCHES[request.split]})(\.bin)?") if cifar.may_be_batch(file)]:
        return cifar.read_batches(batches, request)
    if found := named(rf"(.*[-_])?({split})[-_]images[-._]idx.*"):
        if len({file.name.removesuffix(".gz") for file in found}) > 1:
            raise InputError(f"it holds several sets of {request.split} images, such as {found[0].name}; name one")
        return idx.read_idx(found[0], request)
    if (shards := named(rf"({split})([-_]\d.*)?\.parquet")) and not any(map(_is_picture, files)):
        return parquet.read_parquet(shards, request)
    return None


def _split_folder(subfolders: list[Path], split: str) -> Path | None:
    """Subfolders are splits if all are named so, or if a plain "train" has a plain "test" or "val" beside it."""

    def splits_of(*words: str) -> set[str]:
        return set(filter(None, map(split_named, words)))

    splits = {each: splits_of(*re.split("[^a-z]+", each.name.casefold())) for each in subfolders}
    if not all(splits.values()):
        splits = {each: splits_of(each.name) for each in subfolders}
        if len(set().union(*splits.values())) < 2:
            return None
    if not splits:
        return None
    if len(chosen := [each for each in subfolders if split in splits[each]]) != 1:
        names = ", ".join(each.name for each in subfolders)
        raise InputError(f"it has no single {split} folder among {names}; name one, or use `split=`")
    return chosen[0]


def _wrapped_folder(subfolders: list[Path]) -> Path | None:
    """A lone subfolder, as unpacking an archive leaves one, unless it can be a class."""
    if len(subfolders) != 1 or subfolders[0].is_symlink():
        return None
    holds_pictures = any(entry.is_file() and _is_picture(entry) for entry in subfolders[0].iterdir())
    return subfolders[0] if NO_CLASS.fullmatch(subfolders[0].name) or not holds_pictures else None


def _read_pictures(folder: Path, request: Request, root: Path) -> Contents:
    files = list(_files(folder))
    if unread := [file.name for file in files if file.suffix.casefold() in UNREAD_PICTURES]:
        warn(f"{len(unread)} picture(s), such as {unread[0]}, are skipped; convert them to PNG")
    pictures = sorted(filter(_is_picture, files), key=lambda path: path.parts)
    if not pictures:
        raise InputError(
            f"it holds no images ({', '.join(PICTURE_SUFFIXES)}), nor IDX files, CIFAR batches or Parquet shards of "
            f"the {request.split} split; name a file instead"
        )
    in_classes = [path for path in pictures if path.parent != folder]
    if 2 * len(in_classes) > len(pictures):  # the few at the top are previews
        pictures = in_classes
    contents = picture_files(pictures, root, request)
    if in_classes:
        contents.read_labels = lambda: _classes([path.relative_to(folder).parts for path in pictures])
        contents.label_origin = "the subfolders' names"
    if strays := len(files) - len(pictures):
        contents.notes.append(f"{counted(strays, 'other file', 'other files')} skipped")
    return contents


def _classes(places: list[tuple[str, ...]]) -> np.ndarray:
    if any(len(parts) == 1 for parts in places):
        raise InputError("it has images both at the top and in subfolders; put each in its class's subfolder, or none")
    labels = [parts[0] for parts in places]
    if all(map(NO_CLASS.fullmatch, classes := sorted(set(labels)))):
        raise InputError(f"its subfolders {shown(classes)} are no classes; name one of them, or give `labels=`")
    inner = Counter(name for _, name in {parts[:2] for parts in places if len(parts) > 2})
    if sum(count > 1 for count in inner.values()) > 1:
        raise InputError(
            f"its subfolders, such as {labels[0]!r}, have like subfolders of their own, so which level holds "
            "the classes is unclear; if the inner one does, name one subfolder, and otherwise give `labels=`"
        )
    return np.array(labels)


def _files(folder: Path) -> Iterator[Path]:
    """All that are not hidden, through links but not round their loops."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=fail):
        place = os.path.realpath(root), Path(root).relative_to(folder).parts[:1]
        if place in seen:
            folders.clear()
            continue
        seen.add(place)
        folders[:] = [name for name in folders if not _is_hidden(name)]
        yield from (Path(root, name) for name in names if not name.startswith("."))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__"))


def _is_picture(file: Path) -> bool:
    if file.name.startswith("."):
        return False
    if file.suffix.casefold() in PICTURE_SUFFIXES:
        return True
    if TWINS.fullmatch(file.name) or not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return bool(PICTURE_SIGNATURE.match(opened.read(32)))
