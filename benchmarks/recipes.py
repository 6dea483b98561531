"""The networks, weights and data that both sides start from."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.inputs import CLASSES
from benchmarks.work import Job
from yolov1_jax.config import Augment, Backbone, Config, Head, Optimizer, load_config
from yolov1_jax.core.augment import Sample
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.data.load import load_dataset
from yolov1_jax.models.head import OUTPUT_LAYERS
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.training.initial import Start, starting_weights
from yolov1_jax.weights.model import Model, Weights, flatten
from yolov1_jax.weights.model_file import load_model

CHECKED_STEPS, CHECKED_IMAGES = 3, 8
_BOXES_PER_IMAGE = 5
# A rate that random weights survive. It does not change the work.
_RATE: dict[str, Any] = {"learning_rate": 1e-5, "schedule": "steps", "warmup_epochs": 0}
_SGD = Optimizer("sgd", weight_decay=1e-3, **_RATE)
_NETWORKS = {
    "paper": (Head(), _SGD),
    "fast": (Head(hidden=0), _SGD),
    "resnet18": (
        Head("dense_projection", width=256, depth=1, hidden=0),
        Optimizer(clip_norm=10, **_RATE),
    ),
}


def config(network: str, size: int, batch: int = 64) -> Config:
    head, optimizer = _NETWORKS[network]
    return Config(
        epochs=10_000,
        batch_size=batch,
        image_size=size,
        backbone=Backbone(network, weights="none"),
        head=head,
        optimizer=optimizer,
        train_on_difficult=True,
    )


def training_data(job: Job, images: int | None) -> Dataset:
    """The first `images` of trainval, as one split."""
    dataset = load_dataset(str(job.data))
    records = [*dataset.splits["train"], *dataset.splits.get("val", ())]
    return dataclasses.replace(dataset, splits={"train": records[:images]})


def without_randomness(job: Job, network: str) -> tuple[Config, Dataset]:
    """A small run of one batch, with no augmentation, dropout or objects to shuffle."""
    usual, dataset = config(network, size=256, batch=4), training_data(job, None)
    records: list[Record] = [r for r in dataset.splits["train"] if len(r.labels) == 1]
    plain = dataclasses.replace(
        usual,
        head=dataclasses.replace(usual.head, dropout=0),
        augment=Augment(jitter=0, flip=False, saturation=1, exposure=1),
        precision="float32",
    )
    return plain, dataclasses.replace(dataset, splits={"train": records[: usual.batch_size]})


def taught(job: Job) -> tuple[Config, Start, Sample]:
    """`voc_fast` at its start, and one batch. Noise stands in for the teacher's stored maps."""
    config = load_config("voc_fast", **({"image_size": 64, "grid.size": 4} if job.quick else {}))
    dataset = training_data(job, config.batch_size)
    batch = next(
        iter(dataset.batches("train", batch_size=config.batch_size, image_size=config.image_size))
    )
    maps = np.random.default_rng(0).integers(0, 256, (config.batch_size, 28, 28, 384), np.uint8)
    return config, starting_weights(config, CLASSES, False), Sample(*batch[:3], maps)


def random_weights(architecture: Architecture) -> Weights:
    """The same in every process. None is 0 or 1, so a side that forgets one is found out."""

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        *_, layer, kind = name.split("/")
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        values -= 0.5
        if kind != "kernel":
            return values * 0.1 + np.float32(kind in ("scale", "var"))
        values *= math.sqrt(12 * (0.01 if layer in OUTPUT_LAYERS else 2) / math.prod(shape[:-1]))
        return values

    return {name: draw(name, x.shape) for name, x in flatten(variable_shapes(architecture)).items()}


def model(job: Job, network: str, size: int) -> Model:
    if network == "trained":
        return load_model(job.model)
    architecture = Architecture.of(config(network, size))
    return Model(architecture, CLASSES, random_weights(architecture))


def handful_threshold(scores: Sequence[np.ndarray]) -> float:
    """Given each image's scores, the threshold that leaves as many boxes as a photo has."""
    ranked = np.sort(np.concatenate(scores))[::-1]
    return float(np.clip(ranked[min(_BOXES_PER_IMAGE * len(scores), len(ranked) - 1)], 0, 1))


def calls_on(detect: Callable[..., Any], images: list[np.ndarray], count: int) -> Callable:
    """A call on `count` images. Single images take turns."""
    if count > 1:
        return partial(detect, images[:count])
    turns = itertools.cycle(images[:CHECKED_IMAGES])
    return lambda: detect(next(turns))
