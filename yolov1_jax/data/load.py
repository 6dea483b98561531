"""From what the user passes as `--data` to a dataset."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from yolov1_jax.data.annotations import Annotation, Reading, to_record
from yolov1_jax.data.folder import Folder, fold, stem
from yolov1_jax.data.formats import read_any_format
from yolov1_jax.data.images import Header, ImageFile, inspect_file
from yolov1_jax.data.records import Dataset, Problem, Record
from yolov1_jax.data.splits import SPLITS, choose_splits, with_validation
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.storage import in_bucket

GENERATED = "shapes"
_PROBLEMS_IN_A_REFUSAL = 5


def load_dataset(
    spec: str, *, encoding: str | None = None, need_images: bool = True, split_version: int = 2
) -> Dataset:
    """Read a folder, its `data.yaml` or COCO file, `tfds:voc[/YEAR]`, or generate `shapes`.

    Whatever was left out or repaired is in `problems`. Only images that look cut are decoded.
    With `need_images=False`, annotations that state their image's size can do without it.
    """
    spec = os.fspath(spec)
    if spec == GENERATED:
        from yolov1_jax.data.shapes import generate_shapes

        return generate_shapes()
    if spec.startswith("tfds:"):
        from yolov1_jax.data.tfds import load_tfds

        return load_tfds(spec.removeprefix("tfds:"))
    path = Path(spec).expanduser()
    if all(os.path.isfile(path / name) for name in ("dataset_info.json", "features.json")):
        from yolov1_jax.data.tfds import read_prepared

        return read_prepared([path], "voc")
    folder, reading = read_any_format(path, encoding)
    return _assemble(folder, reading, need_images)


def typed_spec(text: str) -> str:
    """A dataset on the command line, where the user's own folder `shapes` beats the generated."""
    return os.path.join(os.curdir, text) if text == GENERATED and os.path.isdir(text) else text


def is_on_disk(spec: str) -> bool:
    return spec != GENERATED and os.path.exists(os.path.expanduser(spec))


def lies_inside(path: str | os.PathLike[str], spec: str) -> bool:
    """Whether writing to `path` would write into the dataset's folder."""
    if in_bucket(path) or not is_on_disk(spec):
        return False
    data = Path(spec).expanduser().resolve()
    return Path(path).resolve().is_relative_to(data.parent if data.is_file() else data)


def _assemble(folder: Folder, reading: Reading, need_images: bool) -> Dataset:
    problems = reading.problems
    notes = [f"Read as {reading.format}.", *reading.notes]
    headers = _read_headers(folder, reading.annotations, need_images, problems)
    found = sorted({item.name for annotation in headers for item in annotation.objects})
    classes = tuple(reading.classes or found)
    label_of = {name: label for label, name in enumerate(classes)}

    members = defaultdict(list)
    chosen = choose_splits([annotation.splits for annotation in headers], notes)
    for annotation, split in zip(headers, chosen, strict=True):
        members[split].append(annotation)
    # Train and val share one space of ids, because they are joined to train on both.
    ids = _name_records(members["train"] + members["val"]) | _name_records(members["test"])
    splits: dict[str, list[Record]] = {}
    for split in SPLITS:
        records = []
        for item in sorted(members[split], key=ids.__getitem__):
            image = ImageFile(folder.path(item.entry)) if item.has_image else None
            if record := to_record(item, ids[item], image, headers[item], label_of, problems):
                records.append(record)
        if any(record.labels.size for record in records):
            splits[split] = records
        elif records:
            notes.append(f"The {len(records):,} images of {split} have no objects; it is not used.")

    problems += _unlabelled_images(folder, reading)
    if not splits:
        raise UserError(_explain_refusal(folder, reading))
    notes += _look_alikes(classes)
    name = folder.root.resolve().name or "dataset"
    final = with_validation(splits, notes)
    return Dataset(name, classes, final, reading.protocol, problems, notes, final is not splits)


def _read_headers(
    folder: Folder, annotations: list[Annotation], need_images: bool, problems: list[Problem]
) -> dict[Annotation, Header]:
    headers = {}
    listed = any(annotation.splits for annotation in annotations)
    for annotation in annotations:
        if annotation.has_image:
            path = folder.path(annotation.entry)
            try:
                headers[annotation], _ = inspect_file(path)
            except UserError as error:
                problems.append(Problem.about(path, error))
        elif annotation.size and not need_images and (annotation.splits or not listed):
            width, height = map(round, annotation.size)
            headers[annotation] = Header((width, height))
        else:
            message = (
                f"no image was found for {stem(annotation.entry[-1])}, or several were. "
                f"Its {len(annotation.objects)} objects are left out."
            )
            problems += [*annotation.faults, Problem(annotation.file, None, message)]
    return headers


def _name_records(annotations: list[Annotation]) -> dict[Annotation, str]:
    """The file's name without its suffix, and as much more as it takes to be unique."""
    choices = {
        item: (
            stem(item.entry[-1]),
            "/".join([*item.entry[:-1], stem(item.entry[-1])]),
            "/".join(item.entry),
        )
        for item in annotations
    }
    uses = Counter(name for names in choices.values() for name in set(names))
    ids = {item: min(names, key=lambda name: uses[name] > 1) for item, names in choices.items()}
    # An archive from another system can leave names that are in no known encoding.
    return {item: name.encode(errors="backslashreplace").decode() for item, name in ids.items()}


def _unlabelled_images(folder: Folder, reading: Reading) -> list[Problem]:
    labelled = reading.explained | {annotation.entry for annotation in reading.annotations}
    homes = {entry[:-1] for entry in labelled}
    unlabelled = [image for image in folder.images if image not in labelled]
    elsewhere = Counter(image[:-1] for image in unlabelled if image[:-1] not in homes)
    return [
        Problem(str(folder.path(image)), None, "the image has no labels. It is left out.")
        for image in unlabelled
        if image[:-1] in homes
    ] + [
        Problem(str(folder.path(home)), None, f"the {count:,} images here have no labels.")
        for home, count in elsewhere.items()
    ]


def _look_alikes(classes: tuple[str, ...]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[fold(name)].append(name)
    return [
        f"The classes {' and '.join(map(repr, names))} differ only in case, and are kept apart."
        for names in spellings.values()
        if len(names) > 1
    ]


def _explain_refusal(folder: Folder, reading: Reading) -> str:
    if reading.annotations and not folder.images:
        headline = (
            f"{folder.root} holds {reading.format} labels but no images. "
            "Give the folder that holds both the images and their labels."
        )
    else:
        headline = f"{folder.root} was read as {reading.format}, but holds no usable object."
    shown = reading.problems[:_PROBLEMS_IN_A_REFUSAL]
    more = len(reading.problems) - len(shown)
    return "\n  ".join([headline, *map(str, shown), *([f"and {more:,} more"] if more else [])])
