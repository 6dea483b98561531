"""From the paths, patterns and camera numbers that a user types to a list of sources."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from yolov1_jax.data.folder import Folder, fold, suffix
from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.errors import UserError

VIDEO_SUFFIXES = frozenset(
    ".3gp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()  # noqa: SIM905
)
# Photos that cannot be decoded. They are listed all the same, so that each is reported.
_UNSUPPORTED_SUFFIXES = frozenset({".heic", ".heif"})
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | _UNSUPPORTED_SUFFIXES
_CAMERA = "camera:"


class Source(NamedTuple):
    kind: Literal["image", "video", "camera"]
    path: str  # as the user would type it
    relative: str  # below the folder that holds all the sources
    name: str  # for its outputs: `relative` without its suffix, and unlike any other source's

    @property
    def camera_number(self) -> int:
        return int(self.path.removeprefix(_CAMERA))


def find_sources(
    words: Sequence[str], is_output: Callable[[str], bool]
) -> tuple[list[Source], list[UserError]]:
    """Each source once, in the order given, and an error for each word that names none.

    Folders and patterns leave out what `is_output`, so that results are not annotated again.
    """
    paths: dict[str, str] = {}
    errors = []
    for word in words:
        try:
            for path in _expand(os.path.expanduser(word), is_output):
                paths.setdefault(os.path.abspath(path), path)
        except UserError as error:
            errors.append(error)

    parts = [absolute.split(os.sep)[1:] for absolute in paths]
    shared = len(os.path.commonprefix([each[:-1] for each in parts]))  # noqa: RUF071
    relatives = ["/".join(each[shared:]) for each in parts]
    sources = zip(paths.values(), relatives, _distinct_names(relatives), strict=True)
    return [Source(_kind(path), path, *names) for path, *names in sources], errors


def _expand(word: str, is_output: Callable[[str], bool]) -> list[str]:
    if os.path.isdir(word):
        found = _files_below(word)
    elif os.path.exists(word):
        return [word]
    elif camera := re.fullmatch(rf"(\d)|{_CAMERA}(\d{{1,4}})", word):
        return [f"{_CAMERA}{int(camera[1] or camera[2])}"]
    elif matches := sorted(glob.glob(word, recursive=True)):
        found = [file for match in matches for file in _files_below(match)]
    else:
        raise UserError(f"{word}: no such file or folder. Check the path or pattern.")
    if not (new := [path for path in found if suffix(path) in _SUFFIXES and not is_output(path)]):
        raise UserError(f"{word}: holds no images or videos to predict on. Check the path.")
    return new


def _files_below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    folder = Folder(Path(path))
    entries = folder.images + folder.files(*VIDEO_SUFFIXES, *_UNSUPPORTED_SUFFIXES)
    return [os.path.join(path, *entry) for entry in sorted(entries)]


def _kind(path: str) -> Literal["image", "video", "camera"]:
    if path.startswith(_CAMERA) and not os.path.lexists(path):
        return "camera"
    return "video" if suffix(path) in VIDEO_SUFFIXES else "image"


def _distinct_names(relatives: list[str]) -> list[str]:
    """1.jpg and 1.png become 1 and 1-2, on file systems that ignore case too."""
    plain = [os.path.splitext(relative)[0].replace(":", "-") for relative in relatives]
    taken = set(map(fold, plain))
    seen: set[str] = set()
    names = []
    for wanted in plain:
        name, number = wanted, 1
        while fold(name) in (taken if number > 1 else seen):
            number += 1
            name = f"{wanted}-{number}"
        seen.add(fold(name))
        taken.add(fold(name))
        names.append(name)
    return names
