"""From uint8 arrays to boxes, with `Detector` and with an exported file."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import inputs, recipes
from benchmarks.ours.setup import forward_flops
from benchmarks.work import Job, Row, Work
from yolov1_jax import Detector, cli
from yolov1_jax.runtime.prefetch import CORES, ordered_map
from yolov1_jax.weights.model_file import save_model


def detect(job: Job, network: str, size: int, counts: list[int], resized: bool = False) -> Work:
    detector = Detector(recipes.model(job, network, size))
    flops = forward_flops(detector.model.architecture)
    count = max(*counts, recipes.CHECKED_IMAGES)
    images = inputs.arrays(job.data, count, size if resized else None)
    checked = images[: recipes.CHECKED_IMAGES]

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


def model_file(job: Job, network: str, size: int) -> str:
    """What to pass as `--model`. Random weights get a threshold that leaves a handful of boxes."""
    if network == "trained":
        return job.model
    model, path = recipes.model(job, network, size), job.scratch / f"{network}-{size}.safetensors"
    if not path.exists():
        found = Detector(model)(inputs.arrays(job.data, recipes.CHECKED_IMAGES, None), 0)
        threshold = recipes.handful_threshold([each.scores for each in found])
        save_model(dataclasses.replace(model, threshold=threshold), path)
    return str(path)


def int8(job: Job, network: str, size: int, counts: list[int]) -> Work:
    model, path = model_file(job, network, size), job.scratch / "int8.onnx"
    with job.compiling():
        if cli.main(
            ["export", f"--model={model}", f"--out={path}", "--int8", f"--data={job.data}"]
        ):
            raise RuntimeError("the export failed")
    images = inputs.arrays(job.data, max(*counts, recipes.CHECKED_IMAGES), None)
    all_cores, one_core = _session(path, threads=0), _session(path, threads=1)

    def run(given: np.ndarray | list[np.ndarray]) -> list:
        if isinstance(given, list):
            return list(ordered_map(one_core, given, CORES))
        return all_cores(given)

    work = Work({str(n): Row({"": recipes.calls_on(run, images, n)}, n) for n in counts})
    for image in images[: recipes.CHECKED_IMAGES]:
        boxes, scores, labels = run(image)
        work.detections.append(np.column_stack([boxes / (image.shape[1::-1] * 2), scores, labels]))
    return work


def _session(path: Path, threads: int) -> Callable[[np.ndarray], list]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {"image": image})
