"""Train each variant on `train`, and measure it on `val`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.questions import measures
from yolov1_jax.config import Backbone, Config, Head, Optimizer, replace_fields
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.load import load_dataset
from yolov1_jax.evaluation.metrics import GroundTruth
from yolov1_jax.evaluation.sharded import detect_rows
from yolov1_jax.inference.detector import Detector
from yolov1_jax.runtime import parallel
from yolov1_jax.training.driver import train
from yolov1_jax.training.examples import ExampleSource
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.weights.model import backbone_of

SEEDS = (0, 1, 2)
VARIANTS = {
    "b1": {"grid.boxes": 1},
    "b2": {},
    "b3": {"grid.boxes": 3},
    "b4": {"grid.boxes": 4},
    "per_box": {"grid.class_per_box": True},
    "cube": {"loss.root": "cube"},
    "no_root": {"loss.root": "none"},
}
PLAN = {"voc": tuple(VARIANTS), "bccd": ("b2", "per_box")}
_EPOCHS = {"voc": 10, "bccd": 60}
# The paper's grid, targets and loss, on cached features of each image and its mirror image.
_BASE = Config(
    batch_size=16,
    image_size=196,
    backbone=Backbone("dinov2_small", frozen=True, stages=2),
    cached_views=2,
    head=Head("conv", width=128, depth=2),
    optimizer=Optimizer(learning_rate=2e-3, clip_norm=10),
    eval_every=1000,  # only after the last epoch, so that `val` picks nothing
    head_only_file=True,
)


def run_seeds(name: str, data: str, variant: str, out: Path) -> list[dict[str, Any]]:
    files = [out / f"{name}-{variant}-{seed}.json" for seed in SEEDS]
    for seed, file in zip(SEEDS, files, strict=True):
        if not file.exists():
            parallel.start()
            dataset, folder = load_dataset(data), RunFolder(file.with_suffix(""))
            config = dataclasses.replace(_BASE, data=data, seed=seed, epochs=_EPOCHS[name])
            config = replace_fields(config, VARIANTS[variant])
            train(config, dataset, folder, report=False)
            file.write_text(json.dumps(_measure(config, dataset, Detector.load(folder.path))))
    return [json.loads(file.read_text()) for file in files]


def _measure(config: Config, dataset: Dataset, detector: Detector) -> dict[str, Any]:
    network, variables, records = detector.network, detector.variables, dataset.splits["val"]
    source = ExampleSource(config, dataset, network, backbone_of(detector.model.weights))
    val, grid = source.examples("val"), network.architecture.grid
    found, truths = (
        detect_rows(network, variables, val.inputs, records),
        GroundTruth.from_records(records),
    )
    result = measures.accuracy(found, truths, dataset, grid)
    if grid.boxes == 2 and not grid.class_per_box:
        predict, rows = jax.jit(network.apply), np.asarray(val.inputs)
        grids = [predict(variables, rows[start : start + 64]) for start in range(0, len(rows), 64)]
        result |= measures.two_boxes(np.concatenate(grids), val, grid)
    return result
