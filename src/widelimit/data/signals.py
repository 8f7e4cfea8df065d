"""What the formats of signals share: the UCR archive's names, its padding and gaps, and unequal lengths."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widelimit.data.columns import as_targets, labels_from_text
from widelimit.data.contents import Annotation, Contents, Ready
from widelimit.errors import InputError, counted, shown

UCR_FORMATS = ("tsv", "ts", "arff", "txt")  # by preference, since the archive has a set in several
UCR_NAME = re.compile(rf"([^.].*)_(TRAIN|TEST)\.({'|'.join(UCR_FORMATS)})")


def file_of_split(folder: Path, split: str) -> Path | None:
    """In a folder of the UCR archive, NAME_TRAIN or NAME_TEST. None for any other folder."""
    found = [match for file in sorted(folder.iterdir()) if (match := UCR_NAME.fullmatch(file.name))]
    found = [match for match in found if match[1] == folder.resolve().name] or found
    if not found:
        return None
    names = shown([match[0] for match in found])
    if len({match[1] for match in found}) > 1:
        raise InputError(f"it holds several sets of signals, {names}; name one")
    if not (chosen := [match for match in found if match[2].casefold() == split]):
        raise InputError(f"none of {names} is of the {split} split; give `split=`")
    return folder / min(chosen, key=lambda match: UCR_FORMATS.index(match[3]))[0]


def signal_contents(
    signals: Sequence[np.ndarray] | np.ndarray, labels: Annotation | None, notes: list[str]
) -> Contents:
    """Each is (channels, length), with NaN where it is padded or has a gap."""

    def take(rows: np.ndarray) -> np.ndarray | list[np.ndarray]:
        unpadded = [_unpadded(signals[row], row) for row in rows]
        if gaps := sum(int(np.isnan(signal).sum()) for signal in unpadded):
            notes.append(f"{counted(gaps, 'missing value', 'missing values')} filled in linearly")
        return joined([np.array([_filled(channel) for channel in signal]) for signal in unpadded])

    return Contents(Ready(len(signals), take), labels, notes=notes)


def text_labels(origin: str, cells: Sequence[str], lines: Sequence[int], column: int) -> Annotation:
    def read(rows: np.ndarray) -> np.ndarray:
        return as_targets(labels_from_text([cells[row] for row in rows], [lines[row] for row in rows], column))

    return Annotation(origin, read)


def joined(signals: list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
    """One array, if they are of one length."""
    return np.array(signals) if len({signal.shape for signal in signals}) == 1 else signals


def _unpadded(signal: np.ndarray, row: int) -> np.ndarray:
    is_known = ~np.isnan(signal)
    if np.isinf(signal).any() or not is_known.any(1).all():
        raise InputError(f"signal {row + 1} holds infinity, or has a channel without values; mend or remove it")
    return signal[:, : np.flatnonzero(is_known.any(0))[-1] + 1]


def _filled(channel: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(channel))
    return np.interp(np.arange(len(channel)), known, channel[known])
