"""`tile=` against supervision's InferenceSlicer around the same detector, on large images."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import supervision as sv

from yolov1_jax import Detector, load_dataset, mean_average_precision
from yolov1_jax.data.dataset import Record
from yolov1_jax.data.images import read_image

WIDTH, HEIGHT = 4032, 3024
LOW_THRESHOLD = 0.01
DetectionArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # boxes, scores and labels


class Sample(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray


def joined() -> list[tuple[int, ...]]:
    """Where the photos go: 8×8 of them, edge to edge."""
    cells = itertools.product(range(0, WIDTH, 504), range(0, HEIGHT, 378))
    return [(left, top, left + 504, top + 378) for left, top in cells]


def scattered() -> list[tuple[int, ...]]:
    """One photo that is larger than a tile, and a third of the small ones around it."""
    small = [cell for cell in joined()[::3] if cell[0] >= 2016 or cell[1] >= 1512]
    return [(0, 0, 2016, 1512), *small]


def compose(places: list[tuple[int, ...]], records: Iterator[Record]) -> Sample:
    pixels, objects = np.full((HEIGHT, WIDTH, 3), 128, np.uint8), []
    for (left, top, right, bottom), record in zip(places, records, strict=False):
        size = right - left, bottom - top
        pixels[top:bottom, left:right] = cv2.resize(read_image(record.image)[0], size)
        objects.append(
            (record.boxes * (size * 2) + (left, top) * 2, record.labels, record.difficult)
        )
    return Sample(pixels, *map(np.concatenate, zip(*objects, strict=True)))


def ways(
    detector: Detector, tile: int, threshold: float
) -> dict[str, Callable[..., DetectionArrays]]:
    def ours(pixels: np.ndarray, tile: int = tile) -> DetectionArrays:
        found = detector(pixels, threshold, tile=tile)
        return found.boxes, found.scores, found.labels

    def one_slice(pixels: np.ndarray) -> sv.Detections:
        boxes, scores, labels = ours(pixels, tile=0)
        return sv.Detections(boxes, confidence=scores, class_id=labels)

    def slicer(**options: object) -> Callable[..., DetectionArrays]:
        def detect(pixels: np.ndarray) -> DetectionArrays:
            found = sv.InferenceSlicer(one_slice, slice_wh=tile, **options)(pixels)
            return found.xyxy, found.confidence, found.class_id

        return detect

    return {
        "tile=": ours,
        "slicer": slicer(),
        "slicer, two threads": slicer(thread_workers=2),
        "slicer, merging by IOS": slicer(overlap_filter="non_max_merge", overlap_metric="IOS"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="voc_fast")
    parser.add_argument("--data", required=True, help="with the model's classes, in their order")
    parser.add_argument("--split", default="val")
    parser.add_argument("--tile", type=int, default=640)
    parser.add_argument("--images", type=int, default=8, help="of each kind")
    args = parser.parse_args()

    detector, dataset = Detector.load(args.model), load_dataset(args.data)
    if dataset.classes != detector.classes:
        parser.error("the model's classes are not those of the data")
    records = itertools.cycle(dataset.splits[args.split])
    print("| Layout | Threshold | Way | mAP | Boxes | ms |\n|---|---|---|---|---|---|")
    for layout in (joined, scattered):
        samples = [compose(layout(), records) for _ in range(args.images)]
        detector(samples[0].pixels, tile=args.tile)  # compiles
        for threshold in (LOW_THRESHOLD, detector.threshold):
            for name, detect in ways(detector, args.tile, threshold).items():
                start = time.perf_counter()
                found = [detect(sample.pixels) for sample in samples]
                ms = 1000 * (time.perf_counter() - start) / len(samples)
                _, *truth = zip(*samples, strict=True)
                score = mean_average_precision(*zip(*found, strict=True), *truth).map
                boxes = sum(len(scores) for _, scores, _ in found)
                cells = layout.__name__, f"{threshold:.2f}", name, f"{score:.3f}", boxes, round(ms)
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
