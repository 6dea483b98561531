"""The peer's predict script, from process start, in its faster precision."""

import dataclasses
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks import inputs, processes, recipes
from benchmarks.peer.detection import for_prediction
from benchmarks.peer.detector import Detector, candidates
from benchmarks.work import Job, Row, Work


def predict(job: Job, network: str, size: int, photos: int = 0, frames: int = 0) -> Work:
    model, folder = recipes.model(job, network, size), Path(tempfile.mkdtemp(dir=job.scratch))
    images = inputs.arrays(job.data, recipes.CHECKED_IMAGES, None)
    threshold, scripts, probes = model.threshold, {}, {}
    for precision in ("float32", "bfloat16"):
        module = for_prediction(dataclasses.replace(job, precision=precision), model)
        detector = Detector(partial(candidates, module), module.image_size, 1, module.mean.device)
        if network != "trained":
            threshold = recipes.handful_threshold([rows[:, 4] for rows in detector(images, 0)])
        file = folder / f"{precision}.pt"
        torch.save((module, model.classes, threshold), file)
        scripts[precision] = partial(processes.python, "-m", "benchmarks.peer.predict", file)
        probes[precision] = partial(detector, images[0], threshold)

    probe = Row(probes)
    rows = {
        name: Row({way: partial(scripts[way], path) for way in scripts}, n, turns=2, probe=probe)
        for name, (path, n) in inputs.sources(folder, job.data, photos, frames).items()
    }
    detections = processes.printed_detections(scripts["float32"], job.data, folder, model.classes)
    return Work(rows, detections=detections)
