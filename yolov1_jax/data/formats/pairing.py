"""Which image each label file belongs to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from yolov1_jax.data.annotations import Annotation, Reading
from yolov1_jax.data.dataset import Problem
from yolov1_jax.data.folder import Folder
from yolov1_jax.data.images import HEIF_SUFFIXES
from yolov1_jax.data.names import (
    Entry,
    before_upload,
    fold,
    image_stem,
    name_of,
    parts_of,
    place_of,
    split_of_path,
    stem,
    suffix,
)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def attach_images(
    reading: Reading,
    folder: Folder,
    files: Mapping[Entry, Annotation | None],
    hints: Mapping[Entry, str],
) -> None:
    """Add the annotations of one file for each image. None stands for an unreadable file."""
    homes = _group((a for a in files.values() if a), lambda annotation: annotation.entry[:-1])
    detections = find_detections(reading, folder, homes)
    labels = [label for label in files if label[:-1] not in detections]
    pairs = pair(folder, labels, hints)
    reading.explained.update(pairs.values())
    annotations = []
    for label in labels:
        if annotation := files[label]:
            annotation.entry, annotation.has_image = pairs.get(label, label), label in pairs
            split = split_of_path(annotation.entry[:-1]) or split_of_path(label[:-1])
            annotation.splits.update(filter(None, [split]))
            annotations.append(annotation)
    reading.annotations += _without_copies(annotations, reading)


def find_detections(
    reading: Reading, folder: Folder, sources: Mapping[Entry, list[Annotation]]
) -> set[Entry]:
    """The folders or files that hold a detector's scored rows for images that have true labels."""
    scored = {source for source, annotations in sources.items() if are_scored(annotations)}
    if not scored or folder.options.first_rules:
        return set()
    names = {source: {name_of(a.entry) for a in found} for source, found in sources.items()}
    true = {name for source in names.keys() - scored for name in names[source]}
    uses, images = Counter(n for s in names for n in names[s]), Counter(map(name_of, folder.images))
    rivals = {s for s in scored if any(uses[name] > images[name] for name in names[s] & true)}
    for source in sorted(rivals):
        reading.notes.append(
            f"{folder.path(source)} holds detections with scores, and is not read."
        )
    return rivals


def are_scored(annotations: Iterable[Annotation]) -> bool:
    return {any(item.scored for item in a.objects) for a in annotations if a.objects} == {True}


def pair(folder: Folder, labels: list[Entry], hints: Mapping[Entry, str]) -> dict[Entry, Entry]:
    """The image of each label file that has one, from the safest rule to the loosest.

    `hints` holds the image names that label files state. They are often stale.
    """
    pairs: dict[Entry, Entry] = {}
    first_rules = folder.options.first_rules

    def match(
        where: Callable[[Entry], Hashable],
        label_name: Callable[[Entry], str],
        among: Iterable[Entry],
        image_name: Callable[[Entry], str] = name_of,
    ) -> None:
        unpaired = (label for label in among if label not in pairs)
        waiting = _group(unpaired, lambda label: (where(label[:-1]), label_name(label)))
        taken = set(pairs.values())
        untaken = (image for image in folder.images if waiting and image not in taken)
        free = _group(untaken, lambda image: (where(image[:-1]), image_name(image)))
        for key, rivals in waiting.items():
            images = free.get(key, [])
            # Namesakes in different folders may be copies, which are compared once they are read.
            may_be_copies = len({label[-1] for label in rivals}) == 1 and not first_rules
            if len({image[:-1] for image in images}) == 1 and (may_be_copies or len(rivals) == 1):
                for label in rivals:
                    if len({split_of_path(label[:-1]), split_of_path(images[0][:-1])} - {None}) < 2:
                        pairs[label] = _likeliest(images, hinted(label))

    def exact(entry: Entry) -> str:
        return stem(entry[-1])

    def hinted(label: Entry) -> str:
        return fold("".join(parts_of(hints.get(label, ""))[-1:]))

    def uploaded(label: Entry) -> str:
        return name_of((before_upload(label[-1]),))

    spellings = [name_of] if first_rules else [name_of, uploaded]
    match(tuple, exact, labels, exact)
    match(place_of, exact, labels, exact)
    for spelling in spellings:
        match(place_of, spelling, labels)
    # Where a folder's other labels found their images, the rest have lost theirs.
    settled = {label[:-1] for label in pairs}
    homeless = [label for label in labels if label[:-1] not in settled]
    for spelling in spellings:
        match(split_of_path, spelling, homeless)
        match(lambda anywhere: None, spelling, homeless)
    match(place_of, lambda label: image_stem(hinted(label)), filter(hinted, labels))
    return pairs


def _likeliest(images: list[Entry], hint: str) -> Entry:
    """A HEIC file beside a JPEG of its name was converted, because few tools can label it."""
    return min(images, key=lambda e: (fold(e[-1]) != hint, suffix(e[-1]) in HEIF_SUFFIXES))


def _without_copies(annotations: list[Annotation], reading: Reading) -> list[Annotation]:
    """Equal label files for one image count once. If they differ, nobody knows which is right."""

    def content(annotation: Annotation) -> Hashable:
        return name_of(annotation.entry), frozenset(item.meaning for item in annotation.objects)

    paired = {content(a): a.entry for a in annotations if a.has_image and a.objects}
    images = _group(annotations, lambda a: a.entry if a.has_image else paired.get(content(a), a))
    kept, copies = [], []
    for files in images.values():
        first, *others = sorted(files, key=lambda annotation: not annotation.has_image)
        if rival := next((other for other in others if content(other) != content(first)), None):
            message = f"{rival.file} labels the same image differently. Remove one of the two."
            reading.problems.append(Problem(first.file, None, f"{message} The image is left out."))
        else:
            kept.append(first)
            copies += others
    if copies:
        reading.notes.append(
            f"{len(copies):,} label files, such as {copies[0].file}, are identical copies of "
            "others, and count once."
        )
    return kept


def _group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
