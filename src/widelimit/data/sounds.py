"""WAV files, through SciPy."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from widelimit.data.contents import Contents, Ready, Request, check_extent, naming
from widelimit.data.signals import joined
from widelimit.errors import InputError, counted
from widelimit.support.memory import require_memory

RATES = range(1, 10**7)


def sound_files(paths: list[Path], root: Path, request: Request) -> Contents:
    """They are brought to the first set's sample rate, or else to the commonest of their own."""
    names = [path.relative_to(root).as_posix() for path in paths]

    def take(rows: np.ndarray) -> np.ndarray | list[np.ndarray]:
        remedy = "read fewer with `limit=`"
        require_memory(4 * sum(paths[row].stat().st_size for row in rows), "loading it", remedy)
        rates, sounds = zip(*(_read(paths[row], names[row]) for row in rows))
        for row, sound in zip(rows, sounds):
            if len(sound) != len(sounds[0]):
                raise InputError(
                    f"{names[row]} has {counted(len(sound), 'channel', 'channels')}, and {names[rows[0]]} has "
                    f"{len(sounds[0])}; save all with the same channels"
                )
        contents.rate = rate = request.rate or Counter(rates).most_common(1)[0][0]
        check_extent((sum(sound.size * rate // own for own, sound in zip(rates, sounds)), 1), 8, remedy)
        others = sum(own != rate for own in rates)
        contents.notes.append(f"{rate:,} Hz" + f", to which {others:,} of them were resampled" * bool(others))
        return joined([_resampled(sound, own, rate) for own, sound in zip(rates, sounds)])

    contents = Contents(Ready(len(paths), take), sources=np.array(names), root=root)
    return contents


def _read(path: Path, name: str) -> tuple[int, np.ndarray]:
    """The sample rate, and (channels, length) from -1 to 1."""
    from scipy.io import wavfile

    with naming(name):
        with warnings.catch_warnings(record=True) as said:  # most are of chunks that hold no sound, such as tags
            warnings.simplefilter("always")
            rate, samples = wavfile.read(path)
        if any("prematurely" in str(warning.message) for warning in said):
            raise InputError("it is cut short; copy or save it again, or leave it out")
        if rate not in RATES or not samples.size or not np.isfinite(samples).all():
            raise InputError("it has no samples or no sample rate, or holds NaN; save it again, or leave it out")
    sound = np.ascontiguousarray(samples.reshape(len(samples), -1).T, np.float32)
    if samples.dtype.kind == "f":
        return rate, sound
    half = 2 ** (8 * samples.itemsize - 1)  # SciPy puts 24 bits at the top of 32
    return rate, (sound - half if samples.dtype.kind == "u" else sound) / np.float32(half)


def _resampled(sound: np.ndarray, own: int, rate: int) -> np.ndarray:
    if own == rate:
        return sound
    from scipy.signal import resample_poly

    return resample_poly(sound, rate, own, axis=1)
