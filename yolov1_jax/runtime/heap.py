"""Keeping glibc's large buffers mapped, because faulting them in can outlast the arithmetic."""

import ctypes
import functools
import platform

from yolov1_jax.runtime.prefetch import CORES

_MOST_CORES_FOR_ONE_ARENA = 4
_NOTABLE_GROWTH = 2**28  # bytes
_furthest_end = 0


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None where the heap is left alone.

    Keeping memory takes a single arena, whose lock many cores would queue for when compiling.
    """
    if platform.libc_ver()[0] != "glibc" or CORES > _MOST_CORES_FOR_ONE_ARENA:
        return None
    library = ctypes.CDLL(None)
    library.sbrk.argtypes, library.sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    return library


def keep_freed_memory() -> None:
    if glibc := _glibc():
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in {trim_threshold: -1, mmap_max: 0, arena_max: 1}.items():
            glibc.mallopt(option, value)


def release_stranded_memory() -> None:
    """If the heap has grown, give its free pages back. Call it after each step.

    An aligned buffer needs a little more than its size, so a step's scratch space often cannot
    have the place of the step before. Up to about eight such places would stay in memory.
    """
    global _furthest_end
    if (glibc := _glibc()) and glibc.sbrk(0) > _furthest_end + _NOTABLE_GROWTH:
        _furthest_end = glibc.sbrk(0)
        glibc.malloc_trim(0)
