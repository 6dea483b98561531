"""The peer's side of the cases that run a detector."""

from collections.abc import Callable
from functools import partial

import torch._inductor.config

from benchmarks import inputs, recipes
from benchmarks.peer.detector import Detector, candidates
from benchmarks.peer.network import Network
from benchmarks.peer.setup import placement, warmed_up
from benchmarks.work import Job, Row, Work
from yolov1_jax.weights.model import Model, fold_batch_norm


def for_prediction(job: Job, model: Model) -> Network:
    network = Network(model.architecture, fold_batch_norm(model.weights))
    return network.to(*placement(job)).eval().requires_grad_(False)


def detect(job: Job, network: str, size: int, counts: list[int], resized: bool = False) -> Work:
    module = for_prediction(job, recipes.model(job, network, size))
    on_gpu, size = job.device == "gpu", module.image_size
    count = max(*counts, recipes.CHECKED_IMAGES)
    images = inputs.arrays(job.data, count, size if resized else None)

    def first_use(forward: Callable, batch: int) -> Detector:
        detector = Detector(forward, size, batch, module.mean.device)
        detector(images[:batch], 1.0)
        return detector

    torch._inductor.config.freezing = not on_gpu  # packs the weights for oneDNN
    detectors = {}
    for batch in ((16, 64) if max(counts) > 1 else (1,)) if on_gpu else (1, 4):
        ways = warmed_up(job, lambda x: candidates(module, x), partial(first_use, batch=batch))
        detectors |= {(way, batch): detector for way, detector in ways.items()}

    checked, first = images[: recipes.CHECKED_IMAGES], next(iter(detectors.values()))
    threshold = recipes.handful_threshold([rows[:, 4] for rows in first(checked, 0)])

    def row(count: int) -> Row:
        ways = {
            f"{way}, batch {batch}": recipes.calls_on(
                partial(f, threshold=threshold), images, count
            )
            for (way, batch), f in detectors.items()
            if batch <= count
        }
        return Row(ways, count, probe=row(4) if count > 4 and not on_gpu else None)

    return Work(
        {str(count): row(count) for count in counts},
        detections=[
            rows / (*image.shape[1::-1] * 2, 1, 1)
            for rows, image in zip(first(checked, threshold), checked, strict=True)
        ],
    )


int8 = detect  # our int8 export is held against the same detector
