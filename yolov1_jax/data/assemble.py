"""From what a reader found to a dataset: each image is looked at, named and given its split."""

from collections import Counter, defaultdict
from collections.abc import Collection

from yolov1_jax.data.annotations import Annotation, Reading, tidy, to_record
from yolov1_jax.data.dataset import Dataset, Problem, Record
from yolov1_jax.data.folder import Folder
from yolov1_jax.data.images import Header, ImageFile, inspect_file
from yolov1_jax.data.names import SPLITS, stem
from yolov1_jax.data.splits import HELD_OUT_FROM
from yolov1_jax.errors import UserError

_PROBLEMS_IN_A_REFUSAL = 5
_SEVERAL_PAGES = (
    "the file has several pages or frames. Only the first is read, and the labels are taken for "
    "its own. Save each page as an image, with its labels."
)


def assemble(folder: Folder, reading: Reading) -> Dataset:
    problems = reading.problems
    notes = [f"Read as {reading.format}.", *folder.notes, *reading.notes]
    headers = _read_headers(folder, reading.annotations, problems)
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
            if not folder.options.first_rules:
                tidy(item, problems)
            if record := to_record(item, ids[item], image, headers[item], label_of, problems):
                records.append(record)
        if any(record.labels.size for record in records):
            splits[split] = records
        elif records:
            notes.append(f"The {len(records):,} images of {split} have no objects; it is not used.")

    problems += _unlabelled_images(folder, reading) + folder.unread_images()
    if not splits:
        raise UserError(_explain_refusal(folder, reading))
    name = folder.root.resolve().name or "dataset"
    return Dataset(name, classes, splits, reading.protocol, problems, notes)


def _read_headers(
    folder: Folder, annotations: list[Annotation], problems: list[Problem]
) -> dict[Annotation, Header]:
    headers = {}
    need_images, first_rules = folder.options.need_images, folder.options.first_rules
    listed = any(annotation.splits for annotation in annotations)
    for annotation in annotations:
        if annotation.has_image:
            path = folder.path(annotation.entry)
            try:
                header, kind, has_more = inspect_file(path)
            except UserError as error:
                problems.append(Problem.about(path, error))
                continue
            if not (first_rules and kind in ("HEIF", None)):  # 0.1.0 could not open these
                headers[annotation] = header
            if has_more:
                problems.append(Problem(str(path), None, _SEVERAL_PAGES))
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


def choose_splits(claims: list[Collection[str]], notes: list[str]) -> list[str]:
    """One split for each image, from the folders or lists that it was found in."""
    members = {
        split: {index for index, claim in enumerate(claims) if split in claim}
        for split in (*SPLITS, "trainval")
    }
    train, val, test = (members[split] for split in SPLITS)
    rest = members["trainval"] - train - val
    (val if train and not val else train).update(rest)
    for name, other in HELD_OUT_FROM:
        if members[other] and members[other] <= members[name]:
            members[name] -= members[other]
            notes.append(f"The {name} split repeats {other}; those images count as {other} only.")
    if leaked := len(train & (val | test)) + len(val & test):
        notes.append(f"{leaked:,} images are in two splits; each stays in the held-out one.")
    unclaimed = sum(not claim for claim in claims)
    if 0 < unclaimed < len(claims):
        notes.append(f"{unclaimed:,} images that no split names count as train.")
    return ["test" if i in test else "val" if i in val else "train" for i in range(len(claims))]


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
