"""Text files that list a split's images: VOC's image sets and Darknet's `train.txt`."""

import re
from collections import defaultdict
from collections.abc import Callable

from yolov1_jax.data.annotations import Annotation, Reading
from yolov1_jax.data.dataset import Problem
from yolov1_jax.data.folder import Folder
from yolov1_jax.data.formats.text import MAX_LIST_BYTES, first_line, read_lines
from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.names import (
    Entry,
    fold,
    image_stem,
    parts_of,
    split_of_name,
    stem,
    suffix,
    telling_words,
)


def find_lists(folder: Folder) -> list[tuple[Entry, str]]:
    """Each list, with its split. VOC's lists for one class or for other tasks are not lists."""
    plain, prefixed = [], []
    for entry in folder.files(".txt"):
        name = fold(stem(entry[-1]))
        split = split_of_name(name)
        if (
            not split
            or name in folder.image_names
            or re.search(r"[a-z][_ -]?\d{1,3}$|\d{5}", name)  # a label, as test_001.txt
            or {"action", "layout", "segmentation"} & set(map(fold, entry[-2:-1]))
        ):
            continue
        if len(telling_words(name)) == 1:
            plain.append((entry, split))
        elif suffix(first_line(folder.path(entry))) in IMAGE_SUFFIXES:  # as autosplit_val.txt
            prefixed.append((entry, split))
    image_sets = [item for item in plain if "imagesets" in map(fold, item[0])]
    return image_sets or plain or ([] if folder.options.first_rules else prefixed)


def apply_lists(
    reading: Reading,
    folder: Folder,
    lists: list[tuple[Entry, str]],
    add_background: Callable[[Entry], Annotation | None] = lambda image: None,
) -> None:
    """Give annotations the splits that list them, and leave out those that no split claims."""
    by_entry = {annotation.entry: annotation for annotation in reading.annotations}
    by_name = defaultdict(list)  # under each folder above, because two years may share an id
    for entry, annotation in by_entry.items() if lists else ():
        for depth in range(len(entry)):
            by_name[entry[:depth], fold(stem(entry[-1]))].append(annotation)

    def find(written: str, scope: Entry, split: str) -> Annotation | None:
        parts = parts_of(written) or ("",)
        name = fold(image_stem(parts[-1]))
        if suffix(written) in IMAGE_SUFFIXES and (
            image := folder.find_image(written, scope, split)
        ):
            if image not in by_entry and (background := add_background(image)):
                by_entry[image] = background
            return by_entry.get(image)
        found = by_name.get((scope, name)) or by_name.get(((), name), [])
        if len(found) > 1 and parts[:-1]:
            found = [item for item in found if item.entry[-len(parts) : -1] == parts[:-1]]
        elif len(found) > 1:
            found = [item for item in found if split in item.splits]
        return found[0] if len(found) == 1 else None

    claims: dict[Annotation, set[str]] = defaultdict(set)
    scopes = set()
    for entry, split in lists:
        folded = [fold(part) for part in entry]
        scope = entry[: folded.index("imagesets")] if "imagesets" in folded else entry[:-1]
        for number, line in read_lines(folder.path(entry), folder.options, MAX_LIST_BYTES):
            # After the image may come its label file, or VOC's 1 or -1.
            if listed := find(line, scope, split) or find(line.split()[0], scope, split):
                claims[listed].add(split)
                scopes.add(scope if listed.entry[: len(scope)] == scope else ())
            else:
                message = f"{line[:200]} is listed, but no labelled image, or several, match it."
                reading.problems.append(Problem(str(folder.path(entry)), number, message))
    for annotation, splits in claims.items():
        annotation.splits = splits
    # Without a list for training, the images that no list names are all there is to train on.
    if any(split in ("train", "trainval") for _, split in lists):
        leave_out_unclaimed(reading, scopes)


def leave_out_unclaimed(reading: Reading, scopes: set[Entry]) -> None:
    """Where the user has named the splits' members, what is in none of them is not wanted."""
    folder_has_images = any(annotation.has_image for annotation in reading.annotations)
    kept: list[Annotation] = []
    unclaimed: list[Annotation] = []
    for annotation in reading.annotations:
        entry = annotation.entry
        governed = any(entry[:depth] in scopes for depth in range(len(entry)))
        lost = folder_has_images and not annotation.has_image  # reported later, as such
        (unclaimed if governed and not annotation.splits and not lost else kept).append(annotation)
    reading.annotations = kept
    for annotation in unclaimed:
        reading.explained.add(annotation.entry)
        message = f"no split lists this image. Its {len(annotation.objects)} objects are left out."
        reading.problems.append(Problem(annotation.file, None, message))
