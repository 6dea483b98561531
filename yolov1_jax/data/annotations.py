"""Annotations as a reader finds them, and the checks that turn them into records."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from yolov1_jax.data.dataset import Problem, Record
from yolov1_jax.data.images import Header, ImageSource
from yolov1_jax.data.names import Entry
from yolov1_jax.errors import UserError

MAX_OBJECTS = 20_000
QUIET_OVERSHOOT = 0.02  # rounding puts boxes this far outside the image
_NO_AREA = "has no area, probably from a stray click. It is left out."


class Malformed(UserError):
    """A fault at one place in a file. Where the rest can be read, it becomes a `Problem`."""

    def __init__(self, file: object, line: int | None, cause: str) -> None:
        self.problem = Problem(str(file), line, cause)
        super().__init__(str(self.problem))


class Object(NamedTuple):
    name: str
    box: tuple[float, float, float, float]  # xmin, ymin, xmax, ymax in the file's units
    difficult: bool = False
    line: int | None = None
    place: str = ""  # starts a message, in files that have no line for each object
    scored: bool = False  # as a detector's rows are
    rotation: float = 0  # in degrees, about the box's centre

    @property
    def meaning(self) -> tuple[object, ...]:
        return self.name, self.box, self.difficult, self.rotation


@dataclass(eq=False)
class Annotation:
    """What one file says about one image."""

    file: str
    entry: Entry  # the image in the dataset's folder, or the label file where there is none
    has_image: bool
    units: Literal["fractions", "pixels", "pixels from 1"]
    size: tuple[float, float] | None = None  # as the file states it
    objects: list[Object] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)  # objects that could not be read
    splits: set[str] = field(default_factory=set)

    def report(self, item: Object, fault: str) -> Problem:
        box = ", ".join(f"{value:g}" for value in item.box)
        return Problem(self.file, item.line, f"{item.place}the {item.name} box ({box}) {fault}")

    def add(self, found: Object | Malformed) -> None:
        if isinstance(found, Malformed):
            self.faults.append(found.problem)
        else:
            self.objects.append(found)
        if len(self.objects) + len(self.faults) > MAX_OBJECTS:
            raise UserError(
                f"{self.file}: an image has more objects than the limit of {MAX_OBJECTS:,}. "
                "Cut it into tiles."
            )


@dataclass
class Reading:
    """All that a reader found. Without `classes`, they are the objects' names, sorted."""

    format: str
    annotations: list[Annotation] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    protocol: Literal["voc07", "area"] = "area"
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    explained: set[Entry] = field(default_factory=set)  # images with labels, or a reported cause


def box_around(points: list[float]) -> tuple[float, float, float, float]:
    """Of a polygon given as x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def tidy(annotation: Annotation, problems: list[Problem]) -> None:
    """Count a repeated object once, and put an upright box around a rotated one."""
    objects: dict[object, Object] = {}
    for item in annotation.objects:
        if item.meaning in objects:
            problems.append(annotation.report(item, "is an exact repeat. It counts once."))
        elif item.rotation % 180:
            fault = f"is rotated by {item.rotation:g} degrees. The upright box around it is used."
            problems.append(annotation.report(item, fault))
            objects[item.meaning] = item._replace(box=_around_rotated(item), rotation=0)
        else:
            objects[item.meaning] = item
    annotation.objects = list(objects.values())


def _around_rotated(item: Object) -> tuple[float, float, float, float]:
    xmin, ymin, xmax, ymax = item.box
    angle = math.radians(item.rotation)
    cos, sin, width, height = abs(math.cos(angle)), abs(math.sin(angle)), xmax - xmin, ymax - ymin
    wider, taller = width * (cos - 1) + height * sin, height * (cos - 1) + width * sin
    return xmin - wider / 2, ymin - taller / 2, xmax + wider / 2, ymax + taller / 2


def to_record(
    annotation: Annotation,
    record_id: str,
    image: ImageSource | None,
    header: Header,
    label_of: dict[str, int],
    problems: list[Problem],
) -> Record | None:
    """The record, or None if all of its objects are faulty: it must not pass for background."""
    frame, turn, remark = _frame(annotation, header)
    if remark:
        problems.append(Problem(annotation.file, None, remark))
    if frame is None:
        return None
    problems.extend(annotation.faults)
    faulty = len(annotation.faults)
    kept, rows = [], []
    for item in annotation.objects:
        row, fault = _normalise(item.box, annotation.units, frame)
        if fault:
            problems.append(annotation.report(item, fault))
        if row:
            kept.append(item)
            rows.append(row)
        faulty += not row and fault != _NO_AREA
    if faulty and not kept:
        return None
    boxes = np.array(rows, np.float64).reshape(-1, 4)
    return Record(
        record_id,
        image,
        *header.size,
        _turn_upright(boxes, header) if turn else boxes,
        np.array([label_of[item.name] for item in kept], np.int32),
        np.array([item.difficult for item in kept], bool),
    )


def _normalise(
    box: tuple[float, float, float, float], units: str, frame: tuple[float, float]
) -> tuple[list[float] | None, str]:
    """The box in [0, 1], or None, and what is wrong with it."""
    xmin, ymin, xmax, ymax = box
    if xmax < xmin or ymax < ymin:
        cause = "a negative width or height"
        if units == "pixels from 1":
            cause = "swapped corners, or a size written in place of a corner"
        return None, f"is inverted, probably from {cause}. It is left out."
    if xmax == xmin or ymax == ymin:
        return None, _NO_AREA
    if units != "fractions" and max(box) <= 1 and any(value % 1 for value in box):
        return None, "looks normalised, but this format is in pixels. It is left out."
    first = 1 if units == "pixels from 1" else 0
    width, height = frame
    row = [(xmin - first) / width, (ymin - first) / height, xmax / width, ymax / height]
    clipped = [min(max(value, 0.0), 1.0) for value in row]
    if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
        return None, "lies outside the image, which may have been resized. It is left out."
    if max(-row[0], -row[1], row[2] - 1, row[3] - 1) > QUIET_OVERSHOOT + first / min(frame):
        return clipped, "reaches well outside the image. It is clipped."
    return clipped, ""


def _frame(annotation: Annotation, header: Header) -> tuple[tuple[float, float] | None, bool, str]:
    """The size that the boxes refer to, whether that is before EXIF turns it, and a remark."""
    stated, actual = annotation.size, header.size
    if annotation.units == "fractions":
        return (1, 1), False, ""
    if stated is None or stated == actual or not annotation.objects:
        return actual, False, ""
    mismatch = "the stated size is {:g}×{:g}, but the image is {}×{}".format(*stated, *actual)
    if stated == header.stored_size:
        return stated, True, f"{mismatch} once EXIF turns it upright. The boxes turn with it."

    def fits(size: tuple[float, float]) -> bool:
        width, height = (side * (1 + QUIET_OVERSHOOT) + 1 for side in size)
        return all(o.box[2] <= width and o.box[3] <= height for o in annotation.objects)

    same_shape = abs(stated[0] * actual[1] / (stated[1] * actual[0]) - 1) < 0.01
    if not fits(stated) or (fits(actual) and not same_shape):
        return actual, False, f"{mismatch}. The image's size is used; check the boxes."
    if stated == actual[::-1]:
        return None, False, f"{mismatch}, so it was rotated after labelling. It is left out."
    return stated, False, f"{mismatch}, so it was probably resized. The boxes are scaled with it."


def _turn_upright(boxes: np.ndarray, header: Header) -> np.ndarray:
    boxes = boxes[:, [1, 0, 3, 2]] if header.transposed else boxes.copy()
    if header.mirrored_x:
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    if header.mirrored_y:
        boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
    return boxes
