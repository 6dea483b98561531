"""One walk over a dataset's folder, and finding its files by the names that others gave them."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from yolov1_jax.data.dataset import Problem
from yolov1_jax.data.images import HEIF_SUFFIXES, IMAGE_SUFFIXES
from yolov1_jax.data.names import (
    Entry,
    before_upload,
    fold,
    parts_of,
    place_of,
    split_of_path,
    stem,
    suffix,
)

_UNREAD_SUFFIXES = ".pdf .arw .cr2 .cr3 .dcm .dng .exr .jxl .nef .psd .svg".split()  # noqa: SIM905
_VAL_SPELLINGS = {"valid": "val", "validation": "val"}
_SKIPPED = {"__macosx", "@eadir", "segmentationclass", "segmentationobject"}
_FILES_OF_A_RUN = {"config.json", "metrics.jsonl"}


class Options(NamedTuple):
    """How a dataset is to be read."""

    encoding: str | None = None
    need_images: bool = True
    first_rules: bool = False  # exactly as release 0.1.0 read it, so that its runs can resume


class Folder:
    """Every file below `root`, sorted, without hidden files and this project's own runs."""

    def __init__(self, root: Path, options: Options = Options()) -> None:  # noqa: B008
        self.root, self.options = root, options
        self.notes: list[str] = []
        self.images: list[Entry] = []
        self.hidden: list[Entry] = []
        self._by_suffix: dict[str, list[Entry]] = defaultdict(list)
        image_suffixes = IMAGE_SUFFIXES - HEIF_SUFFIXES if options.first_rules else IMAGE_SUFFIXES
        for entry in sorted(walk(root)):
            kind = suffix(entry[-1])
            if entry[-1].startswith("."):
                self.hidden.append(entry)
            else:
                (self.images if kind in image_suffixes else self._by_suffix[kind]).append(entry)

    def leave_out(self, unwanted: Collection[Entry]) -> None:
        for entries in (self.images, *self._by_suffix.values()):
            entries[:] = [entry for entry in entries if entry not in unwanted]

    def files(self, *suffixes: str) -> list[Entry]:
        return [entry for kind in suffixes for entry in self._by_suffix.get(kind, [])]

    def path(self, entry: Entry) -> Path:
        return self.root.joinpath(*entry)

    def find_image(self, written: str, near: Entry, split: str | None) -> Entry | None:
        """The image that a file in the folder `near`, which describes `split`, names."""
        found = self._image_finder.find(written, near, split)
        if found or self.options.first_rules:
            return found
        *folders, name = parts_of(written) or ("",)
        return self._image_finder.find("/".join([*folders, before_upload(name)]), near, split)

    def unread_images(self) -> list[Problem]:
        """Documents and photos in formats that a dataset cannot hold."""
        counts = Counter((e[:-1], suffix(e[-1])[1:].upper()) for e in self.files(*_UNREAD_SUFFIXES))
        remedy = "Save each page or photo as PNG or JPEG, and label those."
        return [
            Problem(
                str(self.path(home)), None, f"{count:,} {kind} files here are not read. {remedy}"
            )
            for (home, kind), count in counts.items()
        ]

    @cached_property
    def image_names(self) -> set[str]:
        return {fold(stem(image[-1])) for image in self.images}

    @cached_property
    def _image_finder(self) -> "Finder":
        return Finder(self.images)


class Finder:
    """Looks entries up by the end of their path, because its start is often another computer's."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = set(entries)
        self._splits = set(map(_split_of, self._entries))
        self._by_ending: dict[Entry, list[Entry]] = defaultdict(list)
        self._by_place: dict[Entry, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            key = _search_key(entry)
            self._by_place[place_of(entry[:-1]) + key[-1:]].append(entry)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(entry)

    def find(self, written: str, near: Entry, split: str | None = None) -> Entry | None:
        """The one entry that a file in the folder `near`, describing `split`, can mean."""
        parts = parts_of(written)
        if near + parts in self._entries:
            return near + parts
        key = _search_key(parts)
        split = _split_of(parts[-3:]) or split
        place = place_of(near + parts[:-1])
        endings = (self._by_ending.get(key[start:]) for start in range(len(key)))
        for entries in (
            self._by_place.get((*place, split or "", *key[-1:])),
            self._by_place.get(place + key[-1:]),
            next(filter(None, endings), None),
        ):
            # Where the split has a folder, a namesake outside it is something else.
            if entries and split and split in self._splits:
                entries = [entry for entry in entries if _split_of(entry) == split]
            elif entries and split and split == _split_of(parts[-3:]):
                entries = [entry for entry in entries if _split_of(entry) is None]
            if entries and len(entries) == 1:
                return entries[0]
        return None


def _split_of(entry: Entry) -> str | None:
    is_image = entry and suffix(entry[-1]) in IMAGE_SUFFIXES
    return split_of_path(entry[:-1] if is_image else entry)


def walk(root: Path) -> Iterable[Entry]:
    pending: list[tuple[Entry, frozenset[str]]] = [((), frozenset())]
    while pending:
        parts, ancestors = pending.pop()
        real = os.path.realpath(root.joinpath(*parts))
        if real in ancestors:  # a link back to a folder above
            continue
        with os.scandir(real) as listing:
            items = {item.name: item for item in listing}
        if parts and items.keys() >= _FILES_OF_A_RUN:
            continue
        for name, item in items.items():
            if not item.is_dir():
                if item.is_file() or not os.path.exists(item):  # a pipe would block for ever
                    yield (*parts, name)
            elif name[0] != "." and name.lower() not in _SKIPPED and (parts or name != "runs"):
                pending.append(((*parts, name), ancestors | {real}))


def _search_key(parts: Entry) -> Entry:
    return tuple(_VAL_SPELLINGS.get(part, part) for part in map(fold, parts))
