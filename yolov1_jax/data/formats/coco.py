"""COCO JSON: one file, or one for each split."""

from itertools import chain
from math import inf, isclose
from typing import Any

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
from yolov1_jax.data.formats.pairing import find_detections
from yolov1_jax.data.formats.text import class_name, is_set, read_json, stated_size, to_number
from yolov1_jax.data.names import SPLITS, Entry, fold, parts_of, split_of_path, stem

_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_", "labels_")
_NOT_COCO = (
    "not COCO JSON, which has `images`, `annotations` and `categories`. "
    "If it holds labels, export them as COCO, VOC or YOLO."
)
_CORNERS = (
    "the boxes look like two corners (xmin, ymin, xmax, ymax), where COCO wants x, y, width and "
    "height. They are read as corners; check the samples."
)


def coco_files(folder: Folder) -> list[Entry]:
    """The JSON files that may hold boxes. One named after an image is another format's."""
    files = [e for e in folder.files(".json") if fold(stem(e[-1])) not in folder.image_names]
    with_instances = {entry[:-1] for entry in files if fold(entry[-1]).startswith("instances")}
    return [
        entry
        for entry in files
        if not (entry[:-1] in with_instances and fold(entry[-1]).startswith(_OTHER_TASKS))
    ]


def read_coco(folder: Folder, files: list[Entry]) -> Reading:
    reading = Reading("COCO JSON")
    order = [*SPLITS, "trainval", None]
    classes: dict[Entry, list[str]] = {}
    annotations: dict[Entry, list[Annotation]] = {}
    for entry in sorted(files, key=lambda entry: order.index(_split(entry))):
        classes[entry], annotations[entry] = _read_file(folder, entry, reading.problems)
    for entry in find_detections(reading, folder, annotations):
        del classes[entry], annotations[entry]
    reading.classes = list(dict.fromkeys(chain(*classes.values())))
    known: dict[Entry, Annotation] = {}
    for annotation in chain(*annotations.values()):
        _merge(annotation, known, reading)
    return reading


def _read_file(
    folder: Folder, entry: Entry, problems: list[Problem]
) -> tuple[list[str], list[Annotation]]:
    file = str(folder.path(entry))
    content = read_json(folder.path(entry), folder.options)
    if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
        problems.append(Problem(file, None, _NOT_COCO))
        return [], []
    images, rows, categories = (
        _table(content, key, file) for key in ("images", "annotations", "categories")
    )
    if not any("bbox" in row or "segmentation" in row for row in rows):
        message = "it holds no boxes (only images, captions, tags or masks), and is not read."
        problems.append(Problem(file, None, message))
        return [], []
    names = _class_names(categories, rows, file)
    annotations = _read_images(images, folder, entry)
    if as_corners := not folder.options.first_rules and _are_corners(rows, annotations):
        problems.append(Problem(file, None, _CORNERS))
    for index, row in enumerate(rows):
        place = f"annotation {str(row.get('id', f'number {index + 1}'))[:40]}: "
        if annotation := annotations.get(_key(row.get("image_id"))):
            annotation.add(_parse_object(row, names, as_corners, file, place))
        else:
            message = f"{place}its image_id is not among the images. It is left out."
            problems.append(Problem(file, None, message))
    return list(names.values()), list(annotations.values())


def _are_corners(rows: list[dict[str, Any]], annotations: dict[object, Annotation]) -> bool:
    """Whether every box can be two corners, and a good part cannot be anything else."""
    boxes = telling = 0
    for row in rows:
        annotation = annotations.get(_key(row.get("image_id")))
        if not annotation or len(box := _numbers(row.get("bbox"))) != 4:
            continue
        left, top, right, bottom = box
        wide, high = (side * (1 + QUIET_OVERSHOOT) for side in annotation.size or (inf, inf))
        if not (left <= right <= wide and top <= bottom <= high):
            return False
        area, between = to_number(row.get("area")) or -1, (right - left) * (bottom - top)
        agrees = isclose(area, between, rel_tol=0.001) and area < 0.99 * right * bottom
        boxes += 1
        telling += agrees or left + right > wide or top + bottom > high
    return telling > boxes / 5


def _split(entry: Entry) -> str | None:
    return split_of_path([*entry[:-1], stem(entry[-1])])


def _table(content: dict[str, Any], key: str, file: str) -> list[dict[str, Any]]:
    rows = content.get(key) or []
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise Malformed(file, None, f"`{key}` must be a list of objects. Export it again.")
    return rows


def _key(value: object) -> object:
    """Tools write one id as 7, 7.0 or "7"."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 40:
        return int(value) if str(int(value)) == value else value
    return value if isinstance(value, int | float | str) else None


def _class_names(
    categories: list[dict[str, Any]], rows: list[dict[str, Any]], file: str
) -> dict[object, str]:
    used = {_key(row.get("category_id")) for row in rows}
    # Roboflow adds a category without objects, as the parent of all the others.
    parents = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c.get("name")
    }
    names: dict[object, str] = {}
    for category in sorted(categories, key=lambda category: to_number(category.get("id")) or 0):
        key, name = _key(category.get("id")), category.get("name")
        if key is None or not isinstance(name, str | int) or not class_name(str(name)):
            raise Malformed(file, None, "every category needs an `id` and a `name`.")
        name = class_name(str(name))
        if (key in used or name not in parents) and names.setdefault(key, name) != name:
            raise Malformed(file, None, f"two categories have the id {key}. Renumber one.")
    return names


def _read_images(
    images: list[dict[str, Any]], folder: Folder, entry: Entry
) -> dict[object, Annotation]:
    file, split = str(folder.path(entry)), _split(entry)
    annotations: dict[object, Annotation] = {}
    for row in images:
        key, written = _key(row.get("id")), row.get("file_name") or row.get("coco_url")
        if key is None or not isinstance(written, str) or not parts_of(written):
            raise Malformed(file, None, "every image needs an `id` and a `file_name`.")
        if key in annotations:
            raise Malformed(file, None, f"two images have the id {key}. Renumber one.")
        image = folder.find_image(written, entry[:-1], split)
        place = image or (*entry[:-1], *parts_of(class_name(written) or "?"))
        annotation = Annotation(file, place, image is not None, "pixels")
        annotation.size = stated_size(row.get("width"), row.get("height"))
        annotation.splits.update(filter(None, [split or split_of_path(place[:-1])]))
        annotations[key] = annotation
    return annotations


def _parse_object(
    row: dict[str, Any], names: dict[object, str], as_corners: bool, file: str, place: str
) -> Object | Malformed:
    name = names.get(_key(row.get("category_id")))
    if name is None:
        return Malformed(file, None, f"{place}its category_id has no category. It is left out.")
    if not (box := _parse_box(row, as_corners)):
        return Malformed(
            file, None, f"{place}`bbox` must be [x, y, width, height]. It is left out."
        )
    crowd = is_set(row.get("iscrowd")) or is_set(row.get("ignore"))
    fields = row | row["attributes"] if isinstance(row.get("attributes"), dict) else row  # CVAT's
    rotation = to_number(fields.get("rotation")) or 0
    return Object(name, box, crowd, place=place, scored="score" in row, rotation=rotation)


def _parse_box(row: dict[str, Any], as_corners: bool) -> tuple[float, float, float, float] | None:
    if row.get("bbox"):
        if len(box := _numbers(row["bbox"])) == 4:
            x, y, width, height = box
            return (x, y, width, height) if as_corners else (x, y, x + width, y + height)
    elif isinstance(polygons := row.get("segmentation"), list):
        points = [value for polygon in polygons for value in _numbers(polygon)]
        if points and len(points) % 2 == 0:
            return box_around(points)
    return None


def _numbers(values: object) -> list[float]:
    numbers = [to_number(value) for value in values] if isinstance(values, list) else []
    return [] if None in numbers else numbers  # type: ignore[return-value]


def _merge(annotation: Annotation, known: dict[Entry, Annotation], reading: Reading) -> None:
    """An image may be in a file for the whole dataset as well as in its split's file."""
    first = known.setdefault(annotation.entry, annotation)
    if first is annotation:
        reading.annotations.append(annotation)
        return
    first.splits |= annotation.splits
    seen = {(item.name, item.box) for item in first.objects}
    extra = [item for item in annotation.objects if (item.name, item.box) not in seen]
    if extra:
        message = (
            f"{annotation.entry[-1]} is already labelled in {first.file}, which is followed. "
            f"{len(extra)} objects that are only here are left out."
        )
        reading.problems.append(Problem(annotation.file, None, message))
