"""Rows of bytes, computed once and then memory-mapped: decoded images, or their features."""

import contextlib
import hashlib
import logging
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import filelock
import numpy as np

from yolov1_jax.data.dataset import Record
from yolov1_jax.data.images import read_square
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.runtime.progress import track
from yolov1_jax.runtime.storage import cache_folder, finished_name, replacing

logger = logging.getLogger(__name__)
_VERSION = 2  # raise it when the same key would give other bytes
_SPARE_DISK = 2e9
_CHECKSUM_BYTES = 4  # after the rows


class Rows(Protocol):
    """A uint8 array, or something that stands in for one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: int, /) -> np.ndarray: ...


@dataclass(frozen=True)
class ComputedRows:
    """Rows that are computed whenever they are read."""

    shape: tuple[int, ...]
    compute: Callable[[int], np.ndarray]

    def __getitem__(self, index: int, /) -> np.ndarray:
        return self.compute(index)


def decoded_images(records: Sequence[Record], size: int) -> Rows:
    def decode(index: int) -> np.ndarray:
        image = records[index].image
        assert image is not None
        return read_square(image, size)[0]

    return ComputedRows((len(records), size, size, 3), decode)


def take(rows: Rows, indices: Iterable[int]) -> np.ndarray:
    return np.stack([rows[index] for index in indices])


def digest(*parts: object) -> str:
    """A key for arrays, and for anything else whose `repr` says what it is."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.hexdigest()[:32]


def images_key(records: Sequence[Record], size: int) -> str:
    return digest(size, *(record.image and record.image.fingerprint() for record in records))


def image_rows(records: Sequence[Record], size: int, budget: float) -> Rows:
    """The records' images, from the cache if they fit `budget` bytes and the disk."""
    decoded = decoded_images(records, size)

    def decode_all() -> Iterable[np.ndarray]:
        images = ordered_map(decoded.__getitem__, range(len(records)))
        return track("Decoding images", images, len(records))

    key, needed = images_key(records, size), math.prod(decoded.shape)
    if has_room(key, needed, budget):
        return cached_rows(key, decoded.shape, decode_all, budget)
    logger.info(
        "The images (%.1f GB) do not fit the cache, so each epoch decodes them.", needed / 1e9
    )
    for _ in decode_all():  # an unreadable file is better found now than hours into the run
        pass
    return decoded


def has_room(key: str, size: int, budget: float) -> bool:
    return _path(key).exists() or size <= min(budget, _free_disk() - _SPARE_DISK)


def cached_rows(
    key: str, shape: tuple[int, ...], compute: Callable[[], Iterable[np.ndarray]], budget: float
) -> np.ndarray:
    """The array under `key`, made from `compute`'s pieces if it is missing or damaged."""
    path, size = _path(key), math.prod(shape)
    # A second run that wants the same rows waits here, and then finds them.
    with _lock(path):
        if path.exists() and not _is_whole(path, size):
            logger.warning("The cache entry %s is damaged, so it is made again.", path)
            path.unlink()
        if not path.exists():
            _evict(path.parent, budget - size)
            _write(path, compute())
        path.touch()
        return np.asarray(np.memmap(path, np.uint8, "r", shape=shape))


def _write(path: Path, pieces: Iterable[np.ndarray]) -> None:
    checksum = zlib.crc32(path.name.encode())  # so that another entry's bytes do not pass
    # Written, not mapped: on a full disk a mapping kills the process without a word.
    with replacing(path, durable=True) as unfinished, open(unfinished, "wb") as file:
        for piece in map(np.ascontiguousarray, pieces):
            file.write(piece.data)
            checksum = zlib.crc32(piece.data, checksum)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES))


def _is_whole(path: Path, size: int) -> bool:
    if path.stat().st_size != size + _CHECKSUM_BYTES:
        return False
    content = np.memmap(path, np.uint8, "r").data
    checksum = zlib.crc32(content[:size], zlib.crc32(path.name.encode()))
    return checksum == int.from_bytes(content[size:])


def _lock(path: Path) -> filelock.BaseFileLock:
    """Held while the rows are written, opened or deleted."""
    name = finished_name(path.name).partition(".rows")[0]
    return filelock.FileLock(path.with_name(f"{name}.lock"))


def _path(key: str) -> Path:
    folder = cache_folder() / "rows"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{key}.v{_VERSION}.rows"


def _free_disk() -> int:
    return shutil.disk_usage(cache_folder()).free


def _evict(folder: Path, allowed: float) -> None:
    """Delete what killed runs left half written, and the least recently used rows.

    A run that has them mapped can still read them.
    """
    for file in folder.glob("*.rows.unfinished"):
        _delete_unless_locked(file)
    with contextlib.suppress(FileNotFoundError):  # another run may be evicting too
        for file in sorted(folder.glob("*.rows"), key=os.path.getmtime, reverse=True):
            allowed -= file.stat().st_size
            if allowed < 0:
                _delete_unless_locked(file)


def _delete_unless_locked(file: Path) -> None:
    with contextlib.suppress(OSError), _lock(file).acquire(blocking=False):
        file.unlink()
