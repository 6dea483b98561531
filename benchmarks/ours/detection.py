"""From uint8 arrays to boxes."""

from functools import partial

import numpy as np

from benchmarks import pictures, recipes
from benchmarks.ours.setup import forward_flops
from benchmarks.work import Job, Row, Work
from yolov1_jax import Detector


def detect(job: Job, network: str, size: int, counts: list[int], resized: bool = False) -> Work:
    detector = Detector(recipes.model(job, network, size))
    flops = forward_flops(detector.model.architecture)
    count = max(*counts, recipes.CHECKED_PICTURES)
    images = pictures.arrays(job.data, count, size if resized else None)
    checked = images[: recipes.CHECKED_PICTURES]

    def detect_checked(threshold: float) -> list:
        if max(counts) > 1:
            return detector(checked, threshold)
        return [detector(image, threshold) for image in checked]

    with job.compiling() as take_turn:
        take_turn()
        for count in counts:
            detector(images[: min(count, 2)])
    threshold = recipes.handful_threshold([found.scores for found in detect_checked(0)])
    call = partial(detector, threshold=threshold)
    return Work(
        {str(n): Row({"": recipes.calls_on(call, images, n)}, n, flops) for n in counts},
        detections=[
            np.column_stack([found.boxes / (found.size * 2), found.scores, found.labels])
            for found in detect_checked(threshold)
        ],
    )
