"""What a folder holds: batches, IDX files, Parquet shards, or pictures or sounds in splits and classes."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from widelimit.data import cifar, idx, parquet
from widelimit.data.contents import Annotation, Contents, Request
from widelimit.data.kinds import PICTURE_SIGNATURE, PICTURE_SUFFIXES, SOUND_SUFFIXES
from widelimit.data.pictures.stack import PictureStack
from widelimit.data.sounds import sound_files
from widelimit.data.splits import split_named, splits_in
from widelimit.errors import InputError, counted, shown

BATCH = re.compile(r"(data_batch_\d+|(test|val)_batch|train|test)(\.bin)?", re.IGNORECASE)
IDX_IMAGES = re.compile(r"(.*[-_])?(train(ing)?|test(ing)?|t10k|val(id(ation)?)?)[-_]images[-._]idx.*", re.IGNORECASE)
# Names that say what kind of file a folder holds, and not what its pictures show.
NO_CLASS = re.compile(
    r"(all|raw|new)?[-_ ]?(images?|imgs?|pictures|pics|photos|files|data|masks|labels|annotations|unknown|unlabell?ed)"
    r"[-_ ]?\d*",
    re.IGNORECASE,
)
# Where servers, systems and photo programs keep thumbnails, old versions and deleted files.
FOREIGN = re.compile(
    r"(\.|__).*|[@#$~](eadir|tmp|recycle(\.bin)?|.*snapshots?|transcode)|recycle[rd]|system volume information"
    r"|lost\+found|network trash folder|temporary items|_vti_cnf|_thumb(nail)?s|.*\.lrdata|captureone",
    re.IGNORECASE,
)
THUMBNAILS = re.compile(r"thumb(nail)?s|previews", re.IGNORECASE)  # beside pictures; elsewhere it may be a class
# These start as pictures do, but are a backup, a thumbnail or a camera's raw twin of one.
RAW = (".dng", ".nef", ".cr2", ".cr3", ".arw", ".pef", ".srw", ".orf", ".raf", ".rw2")
TWINS = ("~", "_original", ".bak", ".old", ".orig", ".tmp", ".part", ".thm", ".ovr", *RAW)
UNREAD_PICTURES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".exr", ".tga", *RAW)
UNREAD_SOUNDS = (".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".au")
DATA_SUFFIXES = (".npz", ".npy", ".mat", ".h5", ".hdf5", ".arrow", ".csv", ".tsv", ".gz", ".tar")
MOST_PREVIEWS = 3


def read_folder(folder: Path, request: Request) -> Contents:
    files, foreign = _files(folder)
    sounds = list(filter(_is_sound, files))
    pictures = max(list(filter(_is_picture, files)), sounds, key=len)  # sounds lie in their folders as pictures do
    if packed := _read_packed(folder, files, len(pictures), request):
        return packed
    root, notes = folder, []  # the pictures' names start from the root
    while inner := _split_folder(folder, pictures, request.split) or _wrapped_folder(folder, pictures, request):
        root = inner if splits_in(inner.name.casefold()) else root
        folder = inner
        notes.append(f"folder {inner.name!r}")
        pictures = [path for path in pictures if path.is_relative_to(folder)]
    contents = _read_pictures(folder, root, pictures, [path for path in files if path.is_relative_to(folder)], request)
    skipped = Counter(each.name for each in foreign if each.is_relative_to(folder) for _ in _pictures_in(each))
    if skipped:
        notes.append(f"{counted(skipped.total(), 'picture', 'pictures')} in {shown(sorted(skipped))} skipped")
    contents.notes[:0] = notes
    return contents


def picture_files(paths: list[Path], root: Path, request: Request) -> Contents:
    names = [path.relative_to(root).as_posix() for path in paths]
    stack = PictureStack(names, lambda index: paths[index].open("rb"), request.size)
    return Contents(stack, layout="first", sources=np.array(names), root=root)


def _read_packed(folder: Path, files: list[Path], pictures: int, request: Request) -> Contents | None:
    """Parquet files beside pictures are the data only if they have far more rows; otherwise they describe those."""

    def splits_of(file: Path) -> list[str]:
        return splits_in(file.name.casefold().replace("data_batch", "train")) or splits_in(
            file.parent.relative_to(folder).name
        )

    batches = [file for file in files if BATCH.fullmatch(file.name) and cifar.may_be_batch(file)]
    mnist = [file for file in files if IDX_IMAGES.fullmatch(file.name)]
    shards = tables = [file for file in files if file.suffix.casefold() == ".parquet"]
    if pictures:
        shards = [
            file for file in shards if (pictures <= MOST_PREVIEWS or splits_of(file)) and not request.has_label_file
        ]
    shards = [file for file in shards if request.split in splits_of(file)] or shards
    found = [file for file in batches + mnist if file.parent == folder] or batches or mnist
    if not (found := found or (shards if sum(map(parquet.row_count, shards)) > 2 * pictures else [])):
        return None
    if not (chosen := [file for file in found if request.split in (splits_of(file) or [request.split])]):
        raise InputError(f"none of {shown([f.name for f in found])} is of the {request.split} split; give `split=`")
    names = [file.relative_to(folder).as_posix() for file in chosen]
    if chosen[0] in shards:
        contents = parquet.read_shards(chosen, request)
    elif len({re.sub(r"(?<=batch_)\d+|\.gz$", "", name) for name in names}) > 1:
        raise InputError(f"it holds several sets of {request.split} images, {shown(names)}; name one")
    else:
        contents = cifar.read_batches(chosen, request) if chosen[0] in batches else idx.read_idx(chosen[0], request)
    contents.notes.insert(0, f"read {shown(names)}")
    if unread := [file.name for file in tables if file not in chosen and not splits_of(file)]:
        contents.notes.append(f"{shown(unread)} left out")
    return contents


def _subfolders(folder: Path, pictures: list[Path]) -> list[Path]:
    depth = len(folder.parts)
    return [folder / name for name in sorted({path.parts[depth] for path in pictures if len(path.parts) > depth + 1})]


def _split_folder(folder: Path, pictures: list[Path], split: str) -> Path | None:
    """Subfolders are splits if all are named so, or if a plain "train" has a plain "test" or "val" beside it."""
    subfolders = _subfolders(folder, pictures)
    splits = {each: splits_in(each.name.casefold()) for each in subfolders}
    if not (splits and all(splits.values())):
        splits = {each: [named] for each in subfolders if (named := split_named(each.name))}
        if len({named for (named,) in splits.values()}) < 2:
            return None
    if len(chosen := [each for each in splits if split in splits[each]]) != 1:
        names = ", ".join(each.name for each in subfolders)
        raise InputError(f"it has no single {split} folder among {names}; name one, or use `split=`")
    return chosen[0]


def _wrapped_folder(folder: Path, pictures: list[Path], request: Request) -> Path | None:
    """A lone subfolder, as unpacking an archive leaves one, unless it can be a class."""
    subfolders, parents = _subfolders(folder, pictures), Counter(path.parent for path in pictures)
    if len(subfolders) != 1 or parents[folder] > min(MOST_PREVIEWS, (len(pictures) - 1) / 2):
        return None
    holds_groups = request.groups == "folders" and max(len(path.parts) for path in pictures) < len(folder.parts) + 4
    is_class = (parents[subfolders[0]] or holds_groups) and not NO_CLASS.fullmatch(subfolders[0].name)
    return None if is_class else subfolders[0]


def _read_pictures(folder: Path, root: Path, pictures: list[Path], files: list[Path], request: Request) -> Contents:
    others = sorted({*files} - {*pictures})
    stems = {path.with_suffix("") for path in pictures} if others else set()
    are_sounds = any(map(_is_sound, pictures))
    noun, usual, unusual = ("sound", "WAV", UNREAD_SOUNDS) if are_sounds else ("picture", "PNG", UNREAD_PICTURES)
    if unread := [f.name for f in others if f.suffix.casefold() in unusual and f.with_suffix("") not in stems]:
        raise InputError(
            f"the format of {len(unread):,} {noun}(s), such as {unread[0]}, is not read; save them as {usual}"
        )
    if not pictures:
        raise InputError(
            f"it holds no images ({', '.join(PICTURE_SUFFIXES)}), nor WAV, IDX files, CIFAR batches or Parquet "
            "shards; name a file instead"
        )
    data = [file.name for file in others if file.suffix.casefold() in DATA_SUFFIXES]
    if data and len(pictures) == 1 and not request.has_label_file:
        raise InputError(f"it holds one {noun}, {pictures[0].name}, beside {shown(data)}; name the file to read")
    in_classes = [path for path in pictures if path.parent != folder]
    kept = in_classes if 2 * len(in_classes) > len(pictures) else pictures  # the few at the top are previews
    contents = (sound_files if are_sounds else picture_files)(kept, root, request)
    places = [path.parts[len(folder.parts) :] for path in kept]
    by_folders = request.groups == "folders"
    if in_classes:
        contents.labels = Annotation("the subfolders' names", lambda rows: _classes(places, by_folders)[rows])
    if by_folders:  # the first level is taken for classes, unless it is the only one and the labels lie elsewhere
        level = 0 if request.has_label_file and max(map(len, places)) == 2 else 1
        groups = np.array([parts[level] if len(parts) > level + 1 else "/".join(parts) for parts in places])
        contents.groups = Annotation("the subfolders", groups.__getitem__)
    if previews := len(pictures) - len(kept):
        contents.notes.append(f"{counted(previews, noun, noun + 's')} outside the subfolders skipped")
    if others:
        contents.notes.append(f"{counted(len(others), 'other file', 'other files')} skipped")
    return contents


def _classes(places: list[tuple[str, ...]], have_groups: bool) -> np.ndarray:
    if any(len(parts) == 1 for parts in places):
        raise InputError("it has files both at the top and in subfolders; put each in its class's subfolder, or none")
    labels = [parts[0] for parts in places]
    if all(map(NO_CLASS.fullmatch, classes := sorted(set(labels)))):
        raise InputError(f"its subfolders {shown(classes)} are no classes; name one of them, or give `labels=`")
    inner = Counter(name for _, name in {parts[:2] for parts in places if len(parts) > 2})
    if sum(count > 1 for count in inner.values()) > 1 and not have_groups:
        raise InputError(
            f"its subfolders, such as {labels[0]!r}, have like subfolders of their own, so which level holds the "
            "classes is unclear; if the outer one does, give `groups='folders'`, and otherwise `labels=`"
        )
    return np.array(labels)


def _files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files in order, through links but not round their loops; and the folders that other programs keep."""

    def fail(error: OSError) -> None:
        raise error

    files, foreign, seen = [], [], set()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=fail):
        place = os.path.realpath(root), Path(root).relative_to(folder).parts[:1]
        if place in seen or (place[1] and (place[0], ()) in seen):
            folders.clear()
            continue
        seen.add(place)
        skipped = [
            name for name in folders if FOREIGN.fullmatch(name) or _holds_thumbnails(Path(root, name), folders, names)
        ]
        folders[:] = [name for name in folders if name not in skipped]
        foreign += [Path(root, name) for name in skipped]
        files += [Path(root, name) for name in names if not name.startswith(".")]
    return sorted(files, key=lambda path: path.parts), foreign


def _holds_thumbnails(folder: Path, folders: list[str], files: list[str]) -> bool:
    """Among other subfolders, one that has more pictures than lie beside it is a class."""
    if not THUMBNAILS.fullmatch(folder.name):
        return False
    beside = sum(name.casefold().endswith(PICTURE_SUFFIXES) for name in files)
    has_peers = any(not (FOREIGN.fullmatch(name) or THUMBNAILS.fullmatch(name)) for name in folders)
    return beside > 0 and not (has_peers and len(_pictures_in(folder)) > beside)


def _pictures_in(folder: Path) -> list[str]:
    return [name for *_, names in os.walk(folder) for name in names if name.casefold().endswith(PICTURE_SUFFIXES)]


def _is_sound(file: Path) -> bool:
    return file.suffix.casefold() in SOUND_SUFFIXES


def _is_picture(file: Path) -> bool:
    if file.suffix.casefold() in PICTURE_SUFFIXES:
        return True
    if file.name.casefold().endswith(TWINS) or not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return bool(PICTURE_SIGNATURE.match(opened.read(32)))
