"""YOLO text labels, as Ultralytics, Roboflow, LabelImg, CVAT and Darknet save them."""

import re
from collections import Counter

from yolov1_jax.data.annotations import (
    QUIET_OVERSHOOT,
    Annotation,
    Malformed,
    Object,
    Reading,
    box_around,
)
from yolov1_jax.data.dataset import Problem
from yolov1_jax.data.folder import Folder
from yolov1_jax.data.formats.lists import apply_lists, find_lists
from yolov1_jax.data.formats.pairing import attach_images, pair
from yolov1_jax.data.formats.text import first_line, read_lines, to_number
from yolov1_jax.data.formats.yolo_settings import (
    MAX_CLASSES,
    Settings,
    is_names_file,
    read_settings,
)
from yolov1_jax.data.names import Entry, fold, name_of, split_of_path, stem

_LARGEST_FRACTION = 2.0  # a value past this is in pixels, not an overshoot

_DOCUMENTS = ("readme", "license", "licence", "requirements")
# What a row may be besides a box, where nothing says so.
_READ_AS = {
    "polygon": "are read as polygons, and give their bounding boxes. If they are boxes with "
    "keypoints, add kpt_shape to data.yaml.",
    "keypoints": "are boxes with keypoints. The keypoints are ignored.",
    "sixth": "have a sixth number, which is ignored as a score or a track id. If it is a "
    "rotation, export the four corners instead.",
}


def label_files(folder: Folder) -> list[Entry]:
    """The text files that hold labels."""
    lists = {entry for entry, _ in find_lists(folder)}
    candidates = [
        entry
        for entry in folder.files(".txt")
        if entry not in lists
        and not _is_other_text(entry, folder)
        and "imagesets" not in map(fold, entry)
    ]
    homes = {label[:-1] for label in pair(folder, candidates, {})}
    return [
        entry
        for entry in candidates
        if entry[:-1] in homes or any("label" in fold(part) for part in entry[:-1])
    ]


def _is_other_text(entry: Entry, folder: Folder) -> bool:
    """A class list or a document, and not the labels of license_plate.jpg or names.jpg."""
    is_document = fold(entry[-1]).startswith(_DOCUMENTS)
    if not (is_document or is_names_file(entry)):
        return False
    if folder.options.first_rules:
        return True
    fields = re.split(r"[\s,;]+", first_line(folder.path(entry)))[:5]
    starts_with_row = len(fields) == 5 and None not in map(to_number, fields)
    named_after_image = is_document and name_of(entry) in folder.image_names
    return not (starts_with_row or named_after_image)


def read_yolo(folder: Folder, labels: list[Entry], chosen: Entry | None = None) -> Reading:
    """`chosen` is the YAML file to follow, where the user named one."""
    reading = Reading("YOLO txt")
    settings = read_settings(folder, set(labels), chosen, reading)
    files: dict[Entry, Annotation] = {}
    kinds: Counter[str] = Counter()
    for label in labels:
        if label in settings.list_files:
            continue
        path = folder.path(label)
        annotation = files[label] = Annotation(str(path), label, False, "fractions")
        names = settings.names_for(label, path)
        try:
            for number, line in read_lines(path, folder.options):
                if not line.startswith("#"):
                    annotation.add(
                        _parse_row(line, names, settings, kinds, annotation.file, number)
                    )
        except Malformed as error:
            annotation.faults.append(error.problem)
    attach_images(reading, folder, files, {})
    reading.notes += [
        f"{kinds[kind]:,} rows {text}" for kind, text in _READ_AS.items() if kinds[kind]
    ]
    if _look_like_corners(reading):
        reading.notes.append(
            "The rows look like two corners (xmin, ymin, xmax, ymax), but are read as YOLO's "
            "centre, width and height. Check the samples, and convert them if they are wrong."
        )
    reading.classes = settings.classes or _numbered_classes(reading)
    _apply_splits(reading, folder, settings)
    return reading


def _parse_row(
    line: str,
    names: dict[int, str] | None,
    settings: Settings,
    kinds: Counter[str],
    file: str,
    number: int,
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

    kind = _kind_of_row(values, settings)
    kinds[kind] += 1
    scored = kind == "sixth" and 0 < values[4] < 1
    values = values if kind == "polygon" else values[:4]
    if len(values) % 2:
        return fault(f"{len(values)} numbers after the class are neither a box nor a polygon.")
    if (largest := max(map(abs, values))) > _LARGEST_FRACTION:
        return fault(
            f"{largest:g} looks like pixels, but YOLO labels are normalised to [0, 1]. "
            "Divide by the image's width and height."
        )
    if kind == "polygon":
        box = box_around(values)
    else:
        x, y, width, height = values
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Object(names[int(label)] if names else str(int(label)), box, line=number, scored=scored)


def _kind_of_row(values: list[float], settings: Settings) -> str:
    """From the numbers after the class. Keypoints are x, y and a visibility of 0, 1 or 2."""
    if len(values) <= 5:
        return "box" if len(values) == 4 else "sixth"
    visible = set(values[6::3])
    fits = len(values) % 3 == 1 and visible <= {0, 1, 2}
    # A polygon may touch an edge or two, but it has no 2 and no odd number of values.
    is_plain = 2 in visible or len(values) % 2 or len(values) > 10 or values[4:] == [0] * 6
    unstated = fits and is_plain and not settings.first_rules
    return "keypoints" if settings.has_keypoints or unstated else "polygon"


def _look_like_corners(reading: Reading) -> bool:
    """Whether every row's size exceeds its centre, and a good part overshoot the image."""
    boxes = [item.box for annotation in reading.annotations for item in annotation.objects]
    outside = sum(min(box) < -QUIET_OVERSHOOT or max(box) > 1 + QUIET_OVERSHOOT for box in boxes)
    ordered = (xmax > 3 * xmin and ymax > 3 * ymin for xmin, ymin, xmax, ymax in boxes)
    return outside > len(boxes) / 5 and all(ordered)


def _apply_splits(reading: Reading, folder: Folder, settings: Settings) -> None:
    """In this format an image without a file shows no object, if it is plainly in the dataset."""
    labelled = set(reading.explained)
    homes = {image[:-1] for image in labelled}
    # Beside a.jpg, a.png shares its label file; an image with VOC labels is not empty either.
    doubtful = {(image[:-1], fold(stem(image[-1]))) for image in labelled}
    in_xml = set(pair(folder, folder.files(".xml"), {}).values())
    elsewhere: Counter[Entry] = Counter()

    def add_background(image: Entry) -> Annotation | None:
        if (image[:-1], fold(stem(image[-1]))) in doubtful or image in in_xml:
            return None
        file, splits = str(folder.path(image)), set(filter(None, [split_of_path(image[:-1])]))
        if image[:-1] in homes:
            message = "the image has no label file, so it counts as background."
            reading.problems.append(Problem(file, None, message))
        elif folder.options.first_rules:
            return None
        else:
            elsewhere[image[:-1]] += 1
        reading.annotations.append(Annotation(file, image, True, "fractions", splits=splits))
        return reading.annotations[-1]

    for image in folder.images:
        if image[:-1] in homes or settings.splits_holding(image):
            add_background(image)
    settings.apply_folders(reading)
    lists = settings.lists if settings.sources else find_lists(folder)
    apply_lists(reading, folder, lists, lambda e: None if e[:-1] in homes else add_background(e))
    for home, count in elsewhere.items():
        message = f"the {count:,} images here have no label files, so they count as background."
        reading.problems.append(Problem(str(folder.path(home)), None, message))


def _numbered_classes(reading: Reading) -> list[str]:
    ids = [int(item.name) for annotation in reading.annotations for item in annotation.objects]
    reading.notes.append(
        "No data.yaml, classes.txt or obj.names gives the class names, so they are numbers."
    )
    return [str(label) for label in range(max(ids, default=-1) + 1)]
