"""From the paths, patterns, addresses and camera numbers that a user types to a list of sources."""

import datetime
import glob
import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from yolov1_jax.data.folder import walk
from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.names import fold, suffix
from yolov1_jax.errors import UserError
from yolov1_jax.inference.pages import has_pages

logger = logging.getLogger(__name__)
Kind = Literal["image", "document", "video", "camera", "stream"]

VIDEO_SUFFIXES = frozenset(
    ".3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()  # noqa: SIM905
)
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".pdf"}
_CAMERA = "camera:"
_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
_LOGIN = re.compile(r"(?s)^(\w+:/+)?.*@")  # to the last @, as a password may hold anything
_SECRET = re.compile(r"(?i)((?:pas\w*|pwd?|\bp|token|key|secret|auth\w*|sig\w*)=)[^&]*")
_PAGE = r"-page-\d{4,}"
_NUMBERED = re.compile(rf"({_PAGE}|\.mp4/\d{{6,}})$")
_LONGEST_NAME = 230  # bytes of a file system's 255, before a page's and a crop's number are added


@dataclass(frozen=True)
class Source:
    kind: Kind
    path: str  # as the user would type it, without any password
    relative: str  # below the folder that holds all the sources
    name: str  # for its outputs: `relative` without its suffix, and unlike any other source's
    identity: str  # what its outputs are recorded as made from
    address: str = field(repr=False)  # what is opened

    @property
    def in_part(self) -> str:
        """A file with only some pages or frames has this identity alone, and a whole one both.

        So the whole can replace a part, and never the reverse.
        """
        return f"{self.identity} (in part)"

    @property
    def has_frames(self) -> bool:
        return self.kind not in ("image", "document")

    @property
    def camera_number(self) -> int:
        return int(self.path.removeprefix(_CAMERA))

    def stem(self, number: int | None) -> str:
        """The name, without a suffix, of the outputs of one page or frame, or of an image."""
        if self.kind == "image":
            return self.name
        if self.kind == "document":
            return f"{shortened(self.name)}-page-{number:04}"
        return f"{self.name}.mp4/{number:06}"


def first_stem(stem: str) -> str:
    """From the stem of any page or frame, that of number 0. An image's stays as it is."""
    return _NUMBERED.sub(lambda end: "-page-0000" if end[0][0] == "-" else ".mp4/000000", stem)


def shortened(name: str) -> str:
    """`name`, or a start of it and a checksum if numbers could not be added to it."""
    folder, slash, last = name.rpartition("/")
    if len(encoded := os.fsencode(last)) <= _LONGEST_NAME:
        return name
    start = encoded[: _LONGEST_NAME - 9].decode(errors="ignore")
    return f"{folder}{slash}{start}~{hashlib.sha256(encoded).hexdigest()[:8]}"


def without_password(word: str) -> str:
    """Some cameras take theirs before the host, and others as a parameter."""
    return _SECRET.sub(r"\1***", _LOGIN.sub(r"\1", word) if re.search(":.*@", word) else word)


def find_sources(
    words: Sequence[str], is_output: Callable[[str], bool]
) -> tuple[list[Source], list[UserError]]:
    """Each source once, in the order given, and an error for each word that names none.

    Folders and patterns leave out what `is_output`, so that results are not annotated again.
    """
    found: dict[str, tuple[Kind, str]] = {}  # by absolute path, or by address
    skipped: dict[str, str] = {}
    errors = []
    for word in words:
        if live := _live_source(word):
            found.setdefault(live[1], live)
            continue
        try:
            for path in _expand(os.path.expanduser(word), is_output, skipped):
                found.setdefault(os.path.abspath(path), (_kind(path), path))
        except UserError as error:
            errors.append(error)
    if counts := Counter(kind for path, kind in skipped.items() if path not in found):
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        logger.info("Skipped %s file(s): %s.", f"{counts.total():,}", kinds)
    return _named(found), errors


def _live_source(word: str) -> tuple[Kind, str] | None:
    if word.lower().startswith(_SCHEMES):
        scheme, colon, rest = word.partition(":")
        return "stream", scheme.lower() + colon + rest
    camera = re.fullmatch(rf"(\d)|{_CAMERA}(\d{{1,4}})", word)
    if camera and not os.path.exists(word):
        return "camera", f"{_CAMERA}{int(camera[1] or camera[2])}"
    return None


def _expand(word: str, is_output: Callable[[str], bool], skipped: dict[str, str]) -> list[str]:
    if os.path.exists(word) and not os.path.isdir(word):
        return [word]
    matches = [word] if os.path.isdir(word) else sorted(glob.glob(word, recursive=True))
    if not matches:
        hint = f"An address starts with {' or '.join(_SCHEMES)}" if "://" in word else ""
        raise UserError(
            f"{without_password(word)}: no such file or folder. "
            f"{hint or 'Check the path or pattern'}."
        )
    paths = []
    for path in (file for match in matches for file in _files_below(match)):
        if is_output(path):
            skipped[os.path.abspath(path)] = "from earlier predictions"
        elif (ending := suffix(os.path.basename(path))) not in _SUFFIXES:
            skipped[os.path.abspath(path)] = ending or "without a suffix"
        else:
            paths.append(path)
    if not paths:
        raise UserError(f"{word}: holds no images, PDFs or videos to predict on. Check the path.")
    return paths


def _files_below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    entries = sorted(entry for entry in walk(Path(path)) if not entry[-1].startswith("."))
    return [os.path.join(path, *entry) for entry in entries]


def _kind(path: str) -> Kind:
    if suffix(path) in VIDEO_SUFFIXES:
        return "video"
    return "document" if has_pages(path) else "image"


def _named(found: dict[str, tuple[Kind, str]]) -> list[Source]:
    files = {
        key: key.split(os.sep)[1:]
        for key, (kind, _) in found.items()
        if kind not in ("camera", "stream")
    }
    shared = len(os.path.commonprefix([parts[:-1] for parts in files.values()]))  # noqa: RUF071
    now = datetime.datetime.now().isoformat(" ", "milliseconds")
    rows, wanted = [], []
    for key, (kind, address) in found.items():
        if key in files:
            path, relative, identity = address, "/".join(files[key][shared:]), os.path.realpath(key)
            wanted.append(os.path.splitext(relative)[0].replace(":", "-"))
        else:
            path = relative = without_password(address)
            identity = f"{path} at {now}"  # a recording cannot be made again
            place = path.split("://")[-1].partition("?")[0]
            wanted.append(re.sub(r"\W+", "-", place).strip("-")[:60] or "stream")
        rows.append((kind, path, relative, identity, address))

    # Beside a-page-0001.jpg, the pages of a.pdf need another name.
    paged = {fold(match[1]) for name in wanted if (match := re.fullmatch(f"(.*){_PAGE}", name))}
    names = distinct_names(wanted, paged)
    return [Source(*row[:3], name, *row[3:]) for row, name in zip(rows, names, strict=True)]


def distinct_names(plain: list[str], reserved: Collection[str] = ()) -> list[str]:
    """A second 1 becomes 1-2, on file systems that ignore case too."""
    seen = set(reserved)
    taken = seen | set(map(fold, plain))
    names = []
    for wanted in plain:
        name, number = wanted, 1
        while fold(name) in (taken if number > 1 else seen):
            number += 1
            name = f"{shortened(wanted)}-{number}"
        seen.add(fold(name))
        taken.add(fold(name))
        names.append(name)
    return names
