"""Text files that list a split's pictures: VOC's image sets and Darknet's `train.txt`."""

import re
from collections import defaultdict

from yolov1_jax.data.annotations import Annotation, Reading
from yolov1_jax.data.folder import Entry, Folder, fold, parts_of, picture_stem, stem
from yolov1_jax.data.records import Problem
from yolov1_jax.data.splits import KIND_WORDS, split_of_name, words_of
from yolov1_jax.data.text import read_lines


def find_lists(folder: Folder) -> list[tuple[Entry, str]]:
    """Each list, with its split. VOC's lists for one class or for other tasks are not lists."""
    pictures = {fold(stem(image[-1])) for image in folder.images}
    found = []
    for entry in folder.files(".txt"):
        name = stem(entry[-1])
        split = split_of_name(name)
        if (
            split
            and fold(name) not in pictures
            and sum(word not in KIND_WORDS for word in words_of(name)) == 1
            and not re.search(r"[a-z][_ -]?\d{1,3}$|\d{5}", fold(name))  # a label, as test_001.txt
            and not {"action", "layout", "segmentation"} & set(map(fold, entry[-2:-1]))
        ):
            found.append((entry, split))
    image_sets = [item for item in found if "imagesets" in map(fold, item[0])]
    return image_sets or found


def apply_lists(
    reading: Reading, folder: Folder, lists: list[tuple[Entry, str]], encoding: str | None
) -> None:
    """Give annotations the splits that list them, and leave out those that no split claims."""
    by_entry = {annotation.entry: annotation for annotation in reading.annotations}
    by_name = defaultdict(list)
    for annotation in reading.annotations:
        by_name[fold(stem(annotation.entry[-1]))].append(annotation)
    claims: dict[Annotation, set[str]] = defaultdict(set)
    scopes = set()
    for entry, split in lists:
        folded = [fold(part) for part in entry]
        scope = entry[: folded.index("imagesets")] if "imagesets" in folded else entry[:-1]
        for number, line in read_lines(folder.path(entry), encoding):
            # After the picture may come its label file, or VOC's 1 or -1.
            for written in (line, line.split()[0]):
                image = folder.find_image(written, scope, split) if "." in written else None
                name = fold(picture_stem("".join(parts_of(written)[-1:])))
                matches = [by_entry[image]] if image in by_entry else []
                if image is None:
                    matches = _narrow(by_name.get(name, []), scope, written)
                if matches or image:
                    break
            for annotation in matches:
                claims[annotation].add(split)
                scopes.add(scope if annotation.entry[: len(scope)] == scope else ())
            if not matches and image not in reading.explained:
                message = f"{line[:80]} is listed, but its labels or its picture were not found."
                reading.problems.append(Problem(str(folder.path(entry)), number, message))
    for annotation, splits in claims.items():
        annotation.splits = splits
    leave_out_unclaimed(reading, scopes)


def leave_out_unclaimed(reading: Reading, scopes: set[Entry]) -> None:
    """Where the user has named the splits' members, what is in none of them is not wanted."""
    kept, unclaimed = [], []
    for annotation in reading.annotations:
        entry = annotation.entry
        governed = any(entry[:depth] in scopes for depth in range(len(entry)))
        (unclaimed if governed and not annotation.splits else kept).append(annotation)
    reading.annotations = kept
    for annotation in unclaimed:
        reading.explained.add(annotation.entry)
        message = (
            f"no split lists this picture. Its {len(annotation.objects)} objects are left out."
        )
        reading.problems.append(Problem(annotation.file, None, message))


def _narrow(namesakes: list[Annotation], scope: Entry, written: str) -> list[Annotation]:
    """The one annotation that a name without a suffix means, if that is clear."""
    if len(namesakes) > 1:
        namesakes = [item for item in namesakes if item.entry[: len(scope)] == scope]
    if len(namesakes) > 1 and (folders := parts_of(written)[:-1]):
        namesakes = [item for item in namesakes if item.entry[-1 - len(folders) : -1] == folders]
    return namesakes if len(namesakes) == 1 else []
