"""One walk over a dataset's folder, and finding its files by the names that others gave them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeAlias

from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.splits import KIND_WORDS, split_of_name, split_of_path, words_of

# A path inside the folder, as its parts: `pathlib` would take most of the time on large datasets.
Entry: TypeAlias = tuple[str, ...]

_VAL_SPELLINGS = {"valid": "val", "validation": "val"}
_SKIPPED_FOLDERS = {"__macosx", "@eadir", "segmentationclass", "segmentationobject"}
_FILES_OF_A_RUN = {"config.json", "metrics.jsonl"}


def fold(name: str) -> str:
    """Windows ignores case, and macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", name).lower()


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def suffix(name: str) -> str:
    return name[len(stem(name)) :].lower()


def image_stem(name: str) -> str:
    return stem(name) if suffix(name) in IMAGE_SUFFIXES else name


def parts_of(written: str) -> Entry:
    """The parts of a path that was written on any computer."""
    parts = written.strip().strip("\"'").replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


class Folder:
    """Every file below `root`, sorted, without hidden files and this project's own runs."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_suffix: dict[str, list[Entry]] = defaultdict(list)
        self.images: list[Entry] = []
        for entry in sorted(_walk(root)):
            kind = suffix(entry[-1])
            (self.images if kind in IMAGE_SUFFIXES else self._by_suffix[kind]).append(entry)

    def files(self, *suffixes: str) -> list[Entry]:
        return [entry for kind in suffixes for entry in self._by_suffix.get(kind, [])]

    def path(self, entry: Entry) -> Path:
        return self.root.joinpath(*entry)

    def find_image(self, written: str, near: Entry, split: str | None) -> Entry | None:
        """The image that a file in the folder `near`, which describes `split`, names."""
        return self._image_finder.find(written, near, split)

    @cached_property
    def _image_finder(self) -> "Finder":
        return Finder(self.images)

    def pair(self, labels: list[Entry], hints: Mapping[Entry, str]) -> dict[Entry, Entry]:
        """The image of each label file that has one, from the safest rule to the loosest.

        `hints` holds the image names that label files state. They are often stale.
        """
        pairs: dict[Entry, Entry] = {}

        def match(
            label_key: Callable[[Entry], Hashable],
            image_key: Callable[[Entry], Hashable],
            among: Iterable[Entry],
        ) -> None:
            taken = set(pairs.values())
            free = _group((image for image in self.images if image not in taken), image_key)
            waiting = _group((label for label in among if label not in pairs), label_key)
            for key, (label, *rivals) in waiting.items():
                images = free.get(key, [])
                one_folder = len({image[:-1] for image in images}) == 1
                if one_folder and not rivals and _may_share_split(label, images[0]):
                    hint = hinted(label)
                    pairs[label] = min(images, key=lambda image: fold(image[-1]) != hint)

        def name(entry: Entry) -> str:
            return fold(image_stem(stem(entry[-1])))

        def hinted(label: Entry) -> str:
            return fold("".join(parts_of(hints.get(label, ""))[-1:]))

        def exact(entry: Entry) -> Hashable:
            return _place(entry[:-1]), stem(entry[-1])

        def beside(entry: Entry) -> Hashable:
            return entry[:-1], stem(entry[-1])

        def mirrored(entry: Entry) -> Hashable:
            return _place(entry[:-1]), name(entry)

        def in_split(entry: Entry) -> Hashable:
            return split_of_path(entry[:-1]), name(entry)

        for key in (beside, exact, mirrored):
            match(key, key, labels)
        # Where a folder's other labels found their images, the rest have lost theirs.
        settled = {label[:-1] for label in pairs}
        homeless = [label for label in labels if label[:-1] not in settled]
        for key in (in_split, name):
            match(key, key, homeless)
        match(
            lambda label: (_place(label[:-1]), image_stem(hinted(label))),
            mirrored,
            filter(hinted, labels),
        )
        return pairs


class Finder:
    """Looks entries up by the end of their path, because its start is often another computer's."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = set(entries)
        self._splits = set(map(_split_of, self._entries))
        self._by_ending: dict[Entry, list[Entry]] = defaultdict(list)
        self._by_place: dict[Entry, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            key = _search_key(entry)
            self._by_place[_place(entry[:-1]) + key[-1:]].append(entry)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(entry)

    def find(self, written: str, near: Entry, split: str | None = None) -> Entry | None:
        """The one entry that a file in the folder `near`, describing `split`, can mean."""
        parts = parts_of(written)
        if near + parts in self._entries:
            return near + parts
        key = _search_key(parts)
        split = _split_of(parts[-3:]) or split
        place = _place(near + parts[:-1])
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


def _walk(root: Path) -> Iterable[Entry]:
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
            if name.startswith(".") or (not parts and name == "runs"):
                continue
            if not item.is_dir():
                if item.is_file() or not os.path.exists(item):  # a pipe would block for ever
                    yield (*parts, name)
            elif name.lower() not in _SKIPPED_FOLDERS:
                pending.append(((*parts, name), ancestors | {real}))


def _group(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> dict[Hashable, list]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _may_share_split(label: Entry, image: Entry) -> bool:
    return len({split_of_path(label[:-1]), split_of_path(image[:-1])} - {None}) < 2


def _search_key(parts: Entry) -> Entry:
    return tuple(_VAL_SPELLINGS.get(part, part) for part in map(fold, parts))


@lru_cache(maxsize=4096)
def _place(folders: Entry) -> Entry:
    """A folder without the words for kinds of file: `labels/train` equals `train/images`."""
    places = []
    for name in map(fold, folders):
        digits = "".join(filter(str.isdigit, name))
        split = split_of_name(name)
        words = [word for word in words_of(name) if word not in KIND_WORDS]
        places.append("".join([*words[:-1], split] if split else words) + digits)
    return tuple(filter(None, places))
