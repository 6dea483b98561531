"""Whether a video file is as long as its container says.

Decoders end quietly at a cut, and a count of frames cannot tell it from longer sound or a trim.
"""

import os
import re
from typing import BinaryIO

_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MP4_BOXES = (*_MP4_STARTS, b"moof", b"mfra", b"sidx")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_DURATION = re.compile(rb"(?s)DURATIOND\x87.(\d+):(\d+):(\d+\.\d+)")
_TAG_BYTES = 2**16


def is_cut_short(path: str) -> bool:
    """False too where the format does not say, as in MPEG-2 or a browser's own recording."""
    with open(path, "rb") as file:
        head, size = file.read(4096), file.seek(0, os.SEEK_END)
        if head[4:8] in _MP4_STARTS:
            return _mp4_end(file, size) > size
        if head.startswith(b"\x1aE\xdf\xa3"):
            return _matroska_end(head) > size
        if head.startswith(b"RIFF"):
            return 2**32 > int.from_bytes(head[4:8], "little") + 8 > size
        if (start := head.find(_ASF_PROPERTIES)) > 0:
            return int.from_bytes(head[start + 40 : start + 48], "little") > size
        if head.startswith(b"FLV"):  # its last four bytes give the length of its last tag
            length = _number_at(file, size - 4, 4)
            return (
                not 11 <= length < size - 4 or _number_at(file, size - 3 - length, 3) != length - 11
            )
        for start, packet in ((0, 188), (4, 192)):  # transport streams
            if head[start::packet][:3] == b"GGG":
                return size % packet > 0
    return False


def track_seconds(path: str) -> list[float]:
    """The length of each track of a Matroska file whose tags, at either end, state it."""
    with open(path, "rb") as file:
        head = file.read(_TAG_BYTES)
        file.seek(max(len(head), file.seek(0, os.SEEK_END) - _TAG_BYTES))
        tags = _MATROSKA_DURATION.findall(head + file.read())
    return [3600 * int(hours) + 60 * int(minutes) + float(rest) for hours, minutes, rest in tags]


def ends_in_zeros(path: str) -> bool:
    """As a download does that reserved its space and then stopped."""
    with open(path, "rb") as file:
        return not _number_at(file, max(0, file.seek(0, os.SEEK_END) - 256), 256)


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end + 8 <= size:
        length, kind = _number_at(file, end, 4), file.read(4)
        length = _number_at(file, end + 8, 8) if length == 1 else length
        if length < 8 or (end + length > size and kind not in _MP4_BOXES):  # a camera's own trailer
            break
        end += length
    return end


def _matroska_end(head: bytes) -> int:
    """The segment's size is a number whose leading zeros give its own length. All ones is none."""
    start = head.find(b"\x18S\x80g") + 4
    width = 9 - int.from_bytes(head[start : start + 1]).bit_length()
    ones = 2 ** (7 * width) - 1
    length = int.from_bytes(head[start : start + width]) & ones
    return 0 if length == ones else start + width + length


def _number_at(file: BinaryIO, position: int, length: int) -> int:
    file.seek(position)
    return int.from_bytes(file.read(length))
