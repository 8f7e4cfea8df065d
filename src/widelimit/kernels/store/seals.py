"""Seals tie each tile of a store to its place, which the tile's own checksum cannot do."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

SEAL_BYTES = 8
CHECKSUM_BYTES = 4  # Zarr's CRC32C, at the end of a tile's file


def seal_of(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


class Seals:
    """A file with a slot for each tile: a hash of the store's own seal, the tile's number and its checksum.

    Slots are written in place, after their tiles. A lost or torn one only makes its tile count as damaged.
    """

    def __init__(self, store: Path, store_seal: str) -> None:
        self._file = store / "seals"
        self._store_seal = store_seal

    def add(self, number: int, tile: Path) -> None:
        self._file.touch()
        with self._file.open("r+b") as file:
            file.seek(number * SEAL_BYTES)
            file.write(self._seal(number, tile))

    def holds(self, number: int, tile: Path) -> bool:
        if not self._file.exists():
            return False
        with self._file.open("rb") as file:
            file.seek(number * SEAL_BYTES)
            return file.read(SEAL_BYTES) == self._seal(number, tile)

    def _seal(self, number: int, tile: Path) -> bytes:
        with tile.open("rb") as file:
            file.seek(-CHECKSUM_BYTES, os.SEEK_END)
            checksum = file.read()
        return bytes.fromhex(seal_of([self._store_seal, number, checksum.hex()]))[:SEAL_BYTES]
