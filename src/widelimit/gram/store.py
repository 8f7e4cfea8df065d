"""A Gram matrix on disk: a Zarr array with one checksummed chunk for each tile.

A tile's file appears by rename, so it is whole or absent. Of a symmetric matrix only the lower tiles are written.
"""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from widelimit.engines.task import Engine
from widelimit.errors import InputError, shown
from widelimit.gram.tiles import Tile, slices, swapped, tiles
from widelimit.model import files
from widelimit.runtime import PathLike, require_memory

FORMAT = 1
STALE_SECONDS = 3600  # no live run takes this long to write a tile
NOT_A_STORE = (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError, NotADirectoryError, FileExistsError)


def fingerprint(engine: Engine, x1: np.ndarray, x2: np.ndarray | None) -> dict[str, str]:
    """What must agree for two runs to share a store."""
    task = engine.task
    # Rounded, because libraries differ in a function's last digit.
    model = files.to_dict(task.net.layers, lambda own: [own.name, own.values_on_grid().round(10).tolist()])["layers"]
    readouts = files.to_dict(task.readouts)["layers"]
    data = hashlib.sha256()
    for images in (x1,) if x2 is None else (x1, x2):
        data.update(json.dumps(images.shape).encode())
        for part in slices(len(images), 256):
            data.update(images[part].astype("<f8").tobytes())
    digest = hashlib.sha256(json.dumps([model, readouts], sort_keys=True).encode()).hexdigest()
    return {"model": digest, "data": data.hexdigest(), "kind": task.kind, "dtype": task.dtype, "engine": engine.name}


class StoredGram:
    """A stored Gram matrix. `numpy.asarray` reads all of it; slices and `@` read a tile at a time."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise InputError(f"{path}: there is no such store")
        try:
            self._metadata = (self.path / "zarr.json").read_bytes()
            self._array: Any = zarr.open_array(self.path, mode="r")
            about: Any = self._array.attrs["widelimit"]
            version = about["format"]
            if version == FORMAT:
                self._fingerprint, self._symmetric = dict(about["fingerprint"]), bool(about["symmetric"])
                self._positions = int(about["positions"])
        except NOT_A_STORE:
            raise InputError(
                f"{path}: not a widelimit store, or its zarr.json is damaged; choose another path"
            ) from None
        if version != FORMAT:
            raise InputError(f"{path}: this widelimit reads store format {FORMAT}, got {shown(version)}; upgrade it")
        self.shape: tuple[int, ...] = self._array.shape
        self.dtype: np.dtype = self._array.dtype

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
        wanted, rest = (*index, slice(None), slice(None))[:2], index[2:]
        if not all(isinstance(each, int | np.integer | slice) for each in wanted):
            raise IndexError("a stored Gram matrix takes integers and slices; numpy.asarray gives an ordinary array")
        rows, columns = (np.atleast_1d(np.arange(n)[each]) for n, each in zip(self.shape, wanted))
        shape, side = (len(rows), len(columns), *self.shape[2:]), self._array.chunks[0]
        require_memory(np.prod(shape, dtype=float) * self.dtype.itemsize, f"reading {self.path}", "read slices of it")
        out = np.empty(shape, self.dtype)
        for i in np.unique(rows // side).tolist():
            for j in np.unique(columns // side).tolist():
                down, across = slice(i * side, (i + 1) * side), slice(j * side, (j + 1) * side)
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
        metadata = self.path / "zarr.json"
        if not metadata.exists() or metadata.read_bytes() != self._metadata:
            raise InputError(f"{self.path}: it was deleted or replaced after it was opened; open it, or fit, again")

    def _tiles(self) -> Iterator[Tile]:
        return tiles((self.shape[0], self.shape[1]), self._array.chunks[:2], self._symmetric)

    def _file(self, tile: Tile) -> Path:
        index = [part.start // self._array.chunks[0] for part in tile] + [0] * (len(self.shape) - 2)
        return self.path.joinpath("c", *map(str, index))

    def _read(self, tile: Tile) -> np.ndarray | None:
        """None if the tile is absent or fails its checksum."""
        if not self._file(tile).exists():
            return None
        try:
            block = self._array[tile]
        except ValueError:
            return None
        return block if np.isfinite(block).all() else None

    def _whole(self, tile: Tile) -> np.ndarray:
        if (block := self._read(tile)) is None:
            raise InputError(
                f"{self._file(tile)}: this tile is missing or damaged; run the computation again to mend it"
            )
        return block


def open_gram(path: PathLike) -> StoredGram:
    """A finished stored Gram matrix, after checking every tile."""
    store = StoredGram(path)
    bad, total = [tile for tile in store._tiles() if store._read(tile) is None], sum(1 for _ in store._tiles())
    if bad:
        damaged = sum(store._file(tile).exists() for tile in bad)
        raise InputError(
            f"{path}: unfinished, with {len(bad) - damaged:,} of {total:,} tiles missing and {damaged:,} damaged "
            f"({len(bad) / total:.0%} of the work); run the same computation again, and it resumes"
        )
    return store


class StoreWriter(StoredGram):
    """A store that is being filled. It is created if it does not exist, and refused if it holds something else."""

    def __init__(self, path: PathLike, engine: Engine, x1: np.ndarray, x2: np.ndarray | None, side: int) -> None:
        task, path, wanted = engine.task, Path(path), fingerprint(engine, x1, x2)
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            positions = task.steps[-1].positions
            about = {"format": FORMAT, "fingerprint": wanted, "symmetric": x2 is None, "positions": positions}
            _create(path, (len(x1), len(x1 if x2 is None else x2)), task.entry_shape, task.dtype, side, about)
        super().__init__(path)
        if others := [name for name in wanted if wanted[name] != self._fingerprint.get(name)]:
            readouts = " (readouts included)" * bool(task.readouts and "model" in others)
            raise InputError(
                f"{path}: it holds a kernel that differs in {' and '.join(others)}{readouts}, and is left as it is; "
                "choose another path, or delete it"
            )

    def unfinished(self) -> list[Tile]:
        return [tile for tile in self._tiles() if self._read(tile) is None]

    def write(self, tile: Tile, block: np.ndarray) -> None:
        self._check_unchanged()
        try:
            zarr.open_array(self.path, mode="r+")[tile] = block
        except OSError as error:
            remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "mend that"
            advice = f"{error.strerror}. The finished tiles are safe: {remedy} and run this again, and it resumes"
            raise OSError(error.errno, advice, str(self.path)) from None

    def has(self, tile: Tile) -> bool:
        return self._read(tile) is not None

    def remove_stale_partials(self) -> None:
        for partial in self.path.rglob("*.partial"):
            with contextlib.suppress(OSError):
                if time.time() - partial.stat().st_mtime > STALE_SECONDS:
                    partial.unlink()


def _create(path: Path, shape: tuple[int, int], entry: tuple[int, ...], dtype: str, side: int, about: dict) -> None:
    """Build the empty store aside and move it in, so that of two runs that start together one wins whole."""
    draft = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        zarr.create_array(
            draft,
            shape=(*shape, *entry),
            chunks=(side, side, *entry),
            dtype=dtype,
            fill_value=np.nan,  # with 0, Zarr would leave out a tile of zeros
            compressors=[Crc32cCodec()],
            attributes={"widelimit": about},
        )
        os.rename(draft, path)
    except OSError as error:
        if not (path / "zarr.json").exists():
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
