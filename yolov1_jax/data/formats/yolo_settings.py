"""What stands beside YOLO labels: class names, and the splits that `data.yaml` declares."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from yolov1_jax.data.annotations import Malformed, Reading
from yolov1_jax.data.dataset import Problem
from yolov1_jax.data.folder import Finder, Folder, Options
from yolov1_jax.data.formats.lists import leave_out_unclaimed
from yolov1_jax.data.formats.text import class_name, read_lines, read_yaml, to_number
from yolov1_jax.data.names import Entry, fold, parts_of, split_of_name, stem, suffix
from yolov1_jax.errors import UserError

MAX_CLASSES = 10_000
YAML_SUFFIXES = (".yaml", ".yml")
_NAMES_FILES = (  # the most trusted first
    *("classes.txt", "_darknet.labels", "class_names.txt", "names.txt"),
    *("label_list.txt", "labels.txt", "class.txt", "predefined_classes.txt"),
)


@dataclass
class Settings:
    first_rules: bool
    names: dict[Entry, dict[int, str]] = field(default_factory=dict)  # by the folder they are in
    sources: list[tuple[str, str]] = field(default_factory=list)  # split, path as written
    list_files: set[Entry] = field(default_factory=set)
    yaml: Entry = ()
    has_keypoints: bool = False
    folders: dict[Entry, set[str]] = field(default_factory=dict)  # and the splits that they hold
    lists: list[tuple[Entry, str]] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        names = (names[label] for names in self.names.values() for label in sorted(names))
        return list(dict.fromkeys(names))

    def names_for(self, label: Entry, path: Path) -> dict[int, str] | None:
        """LabelImg writes a list into each folder, and their orders can differ."""
        for depth in reversed(range(len(label))):
            if label[:depth] in self.names:
                return self.names[label[:depth]]
        first = next(iter(self.names.values()), None)
        if any(names != first for names in self.names.values()):
            raise UserError(
                f"{path}: the dataset has several different class lists, and none is in this "
                "file's folder or above it. Put the right one there, as classes.txt."
            )
        return first

    def find_sources(self, folder: Folder, problems: list[Problem]) -> None:
        homes = {image[:depth] for image in folder.images for depth in range(len(image))}
        finder = Finder([*homes, *folder.files(".txt")])
        for split, written in self.sources:
            found = finder.find(written, self.yaml[:-1])
            if found is None and fold("".join(parts_of(written)[-1:])) == "images":
                found = finder.find("/".join(parts_of(written)[:-1]), self.yaml[:-1])
            if found is None:
                message = f"no images were found at the {split} path, {written}."
                problems.append(Problem(str(folder.path(self.yaml)), None, message))
            elif found in homes:
                self.folders.setdefault(found, set()).add(split)
            else:
                self.lists.append((found, split))

    def splits_holding(self, entry: Entry) -> set[str]:
        """Those of the innermost declared folder."""
        holders = (self.folders.get(entry[:depth]) for depth in reversed(range(len(entry))))
        return set(next(filter(None, holders), ()))

    def apply_folders(self, reading: Reading) -> None:
        declared = {split for _, split in self.lists}.union(*self.folders.values())
        for annotation in reading.annotations:
            # A folder's name still counts for a split that is not declared, or was not found.
            annotation.splits = (
                self.splits_holding(annotation.entry) or annotation.splits - declared
            )
        if "train" in declared and not self.lists:
            leave_out_unclaimed(reading, {()})


def is_names_file(entry: Entry) -> bool:
    return suffix(entry[-1]) == ".names" or fold(entry[-1]) in _NAMES_FILES


def read_settings(
    folder: Folder, labels: Collection[Entry], chosen: Entry | None, reading: Reading
) -> Settings:
    settings = Settings(folder.options.first_rules)
    described = _read_descriptions(folder, chosen)
    for entry, content in described.items():
        if names := _parse_names(content.get("names"), folder.path(entry)):
            settings.names[entry[:-1]] = names
        settings.has_keypoints |= "kpt_shape" in content
    if len(described) == 1:
        [(settings.yaml, content)] = described.items()
        settings.sources = _sources(content)
        listed = {fold(parts_of(path)[-1]) for _, path in settings.sources if parts_of(path)}
        settings.list_files = {e for e in folder.files(".txt") if fold(e[-1]) in listed}
    if settings.sources:
        settings.find_sources(folder, reading.problems)
    files = [e for e in folder.files(".names", ".labels", ".txt") if is_names_file(e)]
    files = [entry for entry in files if entry not in labels]
    if settings.names:
        reading.problems += _contradictions(folder, files, settings)
    else:
        settings.names = _read_names_files(folder, files)
    for entry, content in described.items():
        stated, named = to_number(content.get("nc")), len(settings.names.get(entry[:-1], ()))
        if stated and named and stated != named:
            message = (
                f"nc is {stated:g}, but there are {named} names, which are followed. "
                "If a name was forgotten, every class after it is shifted."
            )
            reading.problems.append(Problem(str(folder.path(entry)), None, message))
    if any(len(set(names.values())) < len(names) for names in settings.names.values()):
        reading.notes.append("Several class ids share a name, and count as one class.")
    if len({tuple(names.items()) for names in settings.names.values()}) > 1:
        reading.notes.append("The folders have different class lists; classes are joined by name.")
    return settings


def dataset_root(path: Path, options: Options) -> Path:
    """The folder that holds the images of a YAML file, which may be kept somewhere else."""
    content = read_yaml(path, options)
    content = content if isinstance(content, dict) else {}
    written = [text.replace("\\", "/") for _, text in _sources(content)]
    for parts in map(parts_of, written):
        if any(os.path.exists(path.parent.joinpath(*parts[n:])) for n in range(len(parts))):
            return path.parent
    stated = content.get("path")
    stated = stated.replace("\\", "/") if isinstance(stated, str) else ""
    for base in (path.parent / stated, path.parent / os.pardir / stated):
        live = [os.path.abspath(base / text) for text in written if os.path.exists(base / text)]
        # Labels are beside `images`, not inside it.
        homes = [text.rpartition(f"{os.sep}images")[0] or os.path.dirname(text) for text in live]
        if homes:
            return Path(os.path.commonpath(homes))
    return path.parent


def _read_descriptions(folder: Folder, chosen: Entry | None) -> dict[Entry, dict[str, Any]]:
    """The outermost YAML files that describe a dataset: one, or one for each merged export."""

    def meaning(content: dict[str, Any], entry: Entry) -> object:
        return _sources(content), _parse_names(content.get("names"), folder.path(entry))

    def has_usual_name(entry: Entry) -> bool:
        return fold(stem(entry[-1])) in ("data", "dataset")

    found: dict[Entry, dict[str, Any]] = {}
    files = [chosen] if chosen else folder.files(*YAML_SUFFIXES)
    for entry in sorted(files, key=lambda entry: (len(entry), not has_usual_name(entry))):
        rival = next((other for other in found if entry[: len(other) - 1] == other[:-1]), None)
        if rival and (len(rival) < len(entry) or has_usual_name(rival)):
            continue
        content = read_yaml(folder.path(entry), folder.options)
        if not isinstance(content, dict) or not ("names" in content or "train" in content):
            if chosen:
                raise Malformed(folder.path(entry), None, "it has no `names` and no `train`.")
            continue
        if rival and meaning(content, entry) != meaning(found[rival], rival):
            raise UserError(
                f"{folder.path(rival)} and {entry[-1]} both describe this dataset. "
                "Give the path of the one to use."
            )
        found[rival or entry] = content
    return found


def _sources(content: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (split, path)
        for key, value in content.items()
        if key.isalpha() and (split := split_of_name(key))
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, str) and path not in ("", "null", "~", "None")
    ]


def _parse_names(written: object, path: Path) -> dict[int, str]:
    if written is None or (isinstance(written, str) and is_names_file((written,))):
        return {}
    if isinstance(written, list):
        written = dict(enumerate(written))
    if not isinstance(written, dict):
        raise Malformed(path, None, "`names` must be a list, such as names: [cat, dog].")
    names = {}
    for key, name in written.items():
        label = to_number(key)
        if label is None or label % 1 or not isinstance(name, str) or not class_name(name):
            raise Malformed(path, None, f"entry {key} of `names` should read like `0: cat`.")
        names[int(label)] = class_name(name)
    return names


def _read_names_files(folder: Folder, files: list[Entry]) -> dict[Entry, dict[int, str]]:
    """The most trusted list of each folder. Darknet's folder also holds other datasets' lists."""
    declared = {
        fold(name)
        for entry in folder.files(".data")
        for _, line in read_lines(folder.path(entry), folder.options)
        if line.startswith("names")
        for name in parts_of(line.partition("=")[2])[-1:]
    }
    ranking = [*(declared if len(declared) == 1 else ()), "obj.names", *_NAMES_FILES]
    ranks = {e: ranking.index(n) if (n := fold(e[-1])) in ranking else len(ranking) for e in files}
    chosen: dict[Entry, Entry] = {}
    names: dict[Entry, dict[int, str]] = {}
    for entry in sorted(files, key=lambda entry: (len(entry), ranks[entry])):
        first = chosen.setdefault(entry[:-1], entry)
        if ranks[first] == ranks[entry]:
            listed = _read_names(folder.path(entry), folder.options)
            if names.setdefault(entry[:-1], listed) != listed:
                raise UserError(
                    f"{folder.path(first)} and {entry[-1]} list different classes. "
                    "Rename the right one to obj.names."
                )
    return {home: listed for home, listed in names.items() if listed}


def _read_names(path: Path, options: Options) -> dict[int, str]:
    lines = list(islice(read_lines(path, options), MAX_CLASSES + 1))
    if len(lines) > MAX_CLASSES:
        raise UserError(f"{path} is past the limit of {MAX_CLASSES:,} classes. Is it a class list?")
    return dict(enumerate(class_name(line) for _, line in lines))


def _contradictions(folder: Folder, files: list[Entry], settings: Settings) -> list[Problem]:
    """A YAML file typed by hand may not be in the order that the labelling tool used."""
    try:
        lists = _read_names_files(folder, files)
    except UserError:  # they are not needed, so they need not be readable
        return []
    message = "a class list here differs from the YAML file's `names`, which are followed."
    return [
        Problem(str(folder.path(home)), None, message)
        for home, names in lists.items()
        if names not in settings.names.values()
    ]
