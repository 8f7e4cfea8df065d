"""A Gram matrix on disk: a Zarr array with one checksummed chunk for each tile.

A tile's file appears by rename, so it is whole or absent. Of a symmetric matrix no tile above the diagonal is written.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from widelimit.errors import InputError, shown
from widelimit.kernels.engines.tiles import Tile, swapped, tiles
from widelimit.kernels.store.seals import CHECKSUM_BYTES, Seals, seal_of
from widelimit.support.disk import PathLike, local_path
from widelimit.support.memory import require_memory

FORMAT = 2  # format 1 has no seals
METADATA = "zarr.json"
MAX_SIDE = 2**32


def store_seal(shape: Sequence[int], chunks: Sequence[int], dtype: str, about: Mapping[str, Any]) -> str:
    """A hash of all that says how to read the tiles."""
    return seal_of([shape, chunks, dtype, about["fingerprint"], about["symmetric"], about["positions"]])


class StoredGram:
    """A stored Gram matrix. `numpy.asarray` reads all of it; integers, slices and `@` read a tile at a time.

    Attributes:
        path: Its folder.
        shape: `(n1, n2)`, and then the axes of positions or readouts if it has them.
        dtype: Its precision.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        if not self.path.exists():
            raise InputError(f"{path}: there is no such store")
        self._folder = self.path.resolve()  # the working directory may change
        try:
            self._metadata = (self._folder / METADATA).read_bytes()
            about = json.loads(self._metadata)["attributes"]["widelimit"]
            if about["format"] in (1, FORMAT):
                self._open(about)
        except (InputError, PermissionError):
            raise
        except Exception:  # Zarr raises many kinds
            raise InputError(
                f"{path}: not a widelimit store, or its {METADATA} is damaged; choose another path"
            ) from None
        if about["format"] not in (1, FORMAT):
            raise InputError(
                f"{path}: this widelimit reads store formats 1 and {FORMAT}, got {shown(about['format'])}; upgrade it"
            )

    def _open(self, about: Mapping[str, Any]) -> None:
        self._array: Any = zarr.open_array(self._folder, mode="r")
        self.shape: tuple[int, ...] = self._array.shape
        self.dtype: np.dtype = self._array.dtype
        self._side: int = self._array.chunks[0]
        self.fingerprint = dict(about["fingerprint"])
        self._symmetric = bool(about["symmetric"])
        self._positions = int(about["positions"])
        self.lengthscales = about.get("lengthscales")  # of its readouts; a hint, which the fingerprint settles
        self._seals = None
        if about["format"] > 1 or "seal" in about:
            if about.get("seal") != store_seal(self.shape, self._array.chunks, self.dtype.name, about):
                raise self._damaged(f"its shape {self.shape}, or another field, is not the one that was sealed")
            self._seals = Seals(self._folder, about["seal"])
        agrees = (
            self._array.chunks == (self._side, self._side, *self.shape[2:])
            and 0 < min(self._side, *self.shape) <= max(self.shape) <= MAX_SIDE
            and self.dtype.name == self.fingerprint["dtype"]
            and self._positions**2 in (1, math.prod(self.shape[2:]))
            and (self.shape[0] == self.shape[1] or not self._symmetric)
        )
        if not agrees:
            raise self._damaged(f"its shape {shown(self.shape)} and its other fields disagree")

    def check_finished(self) -> None:
        down, across = self._grid()
        total = down * (down + 1) // 2 if self._symmetric else down * across
        written = list(self._written_tiles())
        missing = total - len(written)
        damaged = sum(self._read(tile) is None for tile in written)
        if missing or damaged:
            raise InputError(
                f"{self.path}: unfinished, with {missing:,} of {total:,} tiles missing and {damaged:,} damaged "
                f"({(missing + damaged) / total:.0%} of the work); run the same computation again, and it resumes"
            )
        self._check_edge()

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"{self.path}: its {METADATA} is damaged, as {reason}; restore it, or delete the store")

    def __repr__(self) -> str:
        return f"open_gram({str(self.path)!r})"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Rows and columns by integer or slice."""
        self._check_unchanged()
        index = index if isinstance(index, tuple) else (index,)
        wanted = (*index, slice(None), slice(None))[:2]
        rest = index[2:]
        if not all(isinstance(each, int | np.integer | slice) for each in wanted):
            raise IndexError("a stored Gram matrix takes integers and slices; numpy.asarray gives an ordinary array")
        rows, columns = (np.atleast_1d(np.arange(n)[each]) for n, each in zip(self.shape, wanted))
        shape = (len(rows), len(columns), *self.shape[2:])
        side = self._side
        require_memory(np.prod(shape, dtype=float) * self.dtype.itemsize, f"reading {self.path}", "read slices of it")
        out = np.empty(shape, self.dtype)
        for i in np.unique(rows // side).tolist():
            for j in np.unique(columns // side).tolist():
                down = slice(i * side, (i + 1) * side)
                across = slice(j * side, (j + 1) * side)
                above = self._symmetric and j > i
                block = swapped(self._whole((across, down)), self._positions) if above else self._whole((down, across))
                here = np.ix_(rows // side == i, columns // side == j)
                out[here] = block[np.ix_(rows[here[0].ravel()] % side, columns[here[1].ravel()] % side)]
        kept: list[Any] = [slice(None) if isinstance(each, slice) else 0 for each in wanted]
        return out[(*kept, *rest)]

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        """The product in float64, from one pass over the tiles."""
        if np.prod(self.shape[2:]) != 1 or len(vectors) != self.shape[1]:
            raise InputError(f"cannot multiply a store of shape {self.shape} by an array of shape {np.shape(vectors)}")
        self._check_unchanged()
        out = np.zeros((len(self), *vectors.shape[1:]))
        for rows, columns in self._tiles():
            block = self._whole((rows, columns)).reshape(rows.stop - rows.start, -1).astype(float, copy=False)
            out[rows] += block @ vectors[columns]
            if self._symmetric and rows != columns:
                out[columns] += block.T @ vectors[rows]
            del block  # before the next is read
        return out

    def _check_unchanged(self) -> None:
        metadata = self._folder / METADATA
        if not metadata.exists() or metadata.read_bytes() != self._metadata:
            raise InputError(f"{self.path}: it was deleted or replaced after it was opened; open it, or fit, again")

    def _tiles(self) -> Iterator[Tile]:
        return tiles((self.shape[0], self.shape[1]), (self._side, self._side), self._symmetric)

    def _grid(self) -> tuple[int, int]:
        """The number of tiles down and across."""
        return math.ceil(self.shape[0] / self._side), math.ceil(self.shape[1] / self._side)

    def _number(self, tile: Tile) -> int:
        row, column = (part.start // self._side for part in tile)
        return row * self._grid()[1] + column

    def _file(self, tile: Tile) -> Path:
        index = [part.start // self._side for part in tile] + [0] * (len(self.shape) - 2)
        return self._folder.joinpath("c", *map(str, index))

    def _written_tiles(self) -> Iterator[Tile]:
        """Those that have a file, from one listing of the folder."""
        for file in self._folder.glob("c/*/*"):
            if file.parent.name.isdecimal() and file.name.isdecimal():
                top = int(file.parent.name) * self._side
                left = int(file.name) * self._side
                if top >= self.shape[0] or left >= self.shape[1]:
                    raise self._damaged(f"the tile {file} lies outside its shape {self.shape}")
                tile = (
                    slice(top, min(top + self._side, self.shape[0])),
                    slice(left, min(left + self._side, self.shape[1])),
                )
                if self._file(tile).exists() and (left <= top or not self._symmetric):
                    yield tile

    def _read(self, tile: Tile) -> np.ndarray | None:
        """None if the tile is absent, fails its checksum, or belongs elsewhere."""
        file = self._file(tile)
        size = math.prod(self._array.chunks) * self.dtype.itemsize + CHECKSUM_BYTES
        if not file.is_file() or file.stat().st_size != size:
            return None
        if self._seals and not self._seals.holds(self._number(tile), file):
            return None
        try:
            block = self._array[tile]
        except ValueError:
            return None
        return block if np.isfinite(block).all() else None

    def _check_edge(self) -> None:
        """Without a seal, the sign of a shape that was cut is that the last tile holds values beyond it."""
        rows, columns = (slice((length - 1) // self._side * self._side, length) for length in self.shape[:2])
        if (block := self._read((rows, columns))) is not None:
            stored = np.frombuffer(self._file((rows, columns)).read_bytes()[:-CHECKSUM_BYTES], self.dtype)
            if np.isfinite(stored).sum() > block.size:
                raise self._damaged(f"its tiles hold more than its shape {self.shape}")

    def _whole(self, tile: Tile) -> np.ndarray:
        if (block := self._read(tile)) is None:
            raise InputError(
                f"{self._file(tile)}: this tile is missing or damaged; run the computation again to mend it"
            )
        return block


def open_gram(path: PathLike) -> StoredGram:
    """Open a finished store, after checking every tile.

    Args:
        path: The folder that `store_gram` or the command wrote.

    Returns:
        A `StoredGram` of shape `(n1, n2, ...)`.

    >>> import widelimit as wl
    >>> _ = wl.store_gram("dense.zarr", wl.Network(wl.Dense()), [[1.0], [2.0]])
    >>> wl.open_gram("dense.zarr")[1]
    array([2., 4.])
    """
    store = StoredGram(path)
    store.check_finished()
    return store
