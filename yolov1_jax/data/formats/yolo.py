"""YOLO text labels, as Ultralytics, Roboflow, LabelImg, CVAT and Darknet save them."""

import re

from yolov1_jax.data.annotations import Annotation, Object, Reading, box_around
from yolov1_jax.data.folder import Entry, Folder, fold, stem
from yolov1_jax.data.formats.lists import apply_lists, find_lists
from yolov1_jax.data.formats.yolo_settings import (
    MAX_CLASSES,
    Settings,
    is_names_file,
    read_settings,
)
from yolov1_jax.data.records import Problem
from yolov1_jax.data.splits import split_of_path
from yolov1_jax.data.text import Malformed, read_lines, to_number

_LARGEST_FRACTION = 2.0  # a value past this is in pixels, not an overshoot


def label_files(folder: Folder) -> tuple[list[Entry], dict[Entry, Entry]]:
    """The text files that hold labels, and the images of those that have one."""
    lists = {entry for entry, _ in find_lists(folder)}
    candidates = [
        entry
        for entry in folder.files(".txt")
        if entry not in lists
        and not is_names_file(entry)
        and not fold(entry[-1]).startswith(("readme", "license", "licence", "requirements"))
        and "imagesets" not in map(fold, entry)
    ]
    pairs = folder.pair(candidates, {})
    homes = {label[:-1] for label in pairs}
    labels = [
        entry
        for entry in candidates
        if entry[:-1] in homes or any("label" in fold(part) for part in entry[:-1])
    ]
    return labels, pairs


def read_yolo(folder: Folder, encoding: str | None, chosen: Entry | None = None) -> Reading:
    """`chosen` is the YAML file to follow, where the user named one."""
    reading = Reading("YOLO txt")
    settings = read_settings(folder, encoding, chosen, reading)
    labels, pairs = label_files(folder)
    for label in labels:
        if label in settings.list_files:
            continue
        path = folder.path(label)
        annotation = Annotation(str(path), pairs.get(label, label), label in pairs, "fractions")
        names = settings.names_for(label, path)
        try:
            for number, line in read_lines(path, encoding):
                if not line.startswith("#"):
                    annotation.add(_parse_row(line, names, settings, annotation.file, number))
        except Malformed as error:
            annotation.faults.append(error.problem)
        if split := split_of_path(annotation.entry[:-1]) or split_of_path(label[:-1]):
            annotation.splits.add(split)
        reading.annotations.append(annotation)

    _add_backgrounds(reading, folder, set(pairs.values()))
    reading.classes = settings.classes or _numbered_classes(reading)
    lists = settings.apply_folders(reading, folder) if settings.sources else find_lists(folder)
    apply_lists(reading, folder, lists, encoding)
    return reading


def _parse_row(
    line: str, names: dict[int, str] | None, settings: Settings, file: str, number: int
) -> Object | Malformed:
    def fault(cause: str) -> Malformed:
        return Malformed(file, number, f"{cause} The row is left out.")

    row = line.partition("#")[0]
    fields = [field.strip(",;") for field in row.split()]
    if len(fields) < 5:
        fields = re.split(r"\s*;\s*" if ";" in row else r"\s*,\s*|\s+", row.strip())
    values = [value for value in map(to_number, filter(None, fields)) if value is not None]
    if len(fields) in (9, 10) and to_number(fields[8]) is None:
        return fault(
            "this is a rotated box (DOTA's four corners and a name). Only upright boxes are read: "
            "export the dataset for object detection."
        )
    if len(values) < max(5, len(list(filter(None, fields)))):
        return fault(f"expected five numbers (class, x, y, width, height), found {line[:60]!r}.")
    label, *values = values
    if label % 1 or not 0 <= label < (float("inf") if names else MAX_CLASSES):
        return fault(f"the first number, {label:g}, is not a class id.")
    if names and int(label) not in names:
        return fault(
            f"class {label:g} has no name: the ids go from {min(names)} to {max(names)}. "
            "Add its name, or correct ids that were counted from 1."
        )

    # A sixth column is a confidence or a track id, and keypoints follow an ordinary box.
    is_box = len(values) <= 5 or settings.has_keypoints
    values = values[:4] if is_box else values
    if len(values) % 2:
        return fault(f"{len(values)} numbers after the class are neither a box nor a polygon.")
    if (largest := max(map(abs, values))) > _LARGEST_FRACTION:
        return fault(
            f"{largest:g} looks like pixels, but YOLO labels are normalised to [0, 1]. "
            "Divide by the image's width and height."
        )
    if is_box:
        x, y, width, height = values
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        box = box_around(values)
    return Object(names[int(label)] if names else str(int(label)), box, line=number)


def _add_backgrounds(reading: Reading, folder: Folder, labelled: set[Entry]) -> None:
    """In this format, an image without a file among labelled ones shows no object."""
    homes = {image[:-1] for image in labelled}
    # Beside a.jpg, a.png shares its label file; an image with VOC labels is not empty either.
    doubtful = {(image[:-1], fold(stem(image[-1]))) for image in labelled}
    in_xml = set(folder.pair(folder.files(".xml"), {}).values())
    for image in folder.images:
        key = image[:-1], fold(stem(image[-1]))
        if image[:-1] in homes and key not in doubtful and image not in in_xml:
            file = str(folder.path(image))
            splits = set(filter(None, [split_of_path(image[:-1])]))
            reading.annotations.append(Annotation(file, image, True, "fractions", splits=splits))
            message = "the image has no label file, so it counts as background."
            reading.problems.append(Problem(file, None, message))


def _numbered_classes(reading: Reading) -> list[str]:
    ids = [int(item.name) for annotation in reading.annotations for item in annotation.objects]
    reading.notes.append(
        "No data.yaml, classes.txt or obj.names gives the class names, so they are numbers."
    )
    return [str(label) for label in range(max(ids, default=-1) + 1)]
