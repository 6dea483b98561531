"""A split as arrays: one row of input for each image, and its padded objects."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from yolov1_jax.augment import MOSAIC_IMAGES, Augment, Scene, random_augment
from yolov1_jax.config import Config
from yolov1_jax.data import cache
from yolov1_jax.data.cache import Rows
from yolov1_jax.data.records import Dataset, Record
from yolov1_jax.forms import Forms
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.prefetch import ordered_map
from yolov1_jax.progress import track
from yolov1_jax.weights.model import Weights, for_prediction

logger = logging.getLogger(__name__)


class Examples(NamedTuple):
    inputs: Rows  # uint8 images, or packed features
    boxes: np.ndarray  # (images, N, 4)
    labels: np.ndarray  # (images, N)


def training_splits(config: Config) -> list[str]:
    return ["train", "val"] if config.train_split == "trainval" else ["train"]


class ExampleSource:
    """Makes a dataset's examples: images or, for a frozen backbone, their cached features."""

    def __init__(self, config: Config, dataset: Dataset, network: Network, frozen: Weights) -> None:
        self._config, self._dataset, self._network = config, dataset, network
        self._budget = config.cache_gigabytes * 1e9
        self.splits = [split for split in training_splits(config) if dataset.splits.get(split)]
        self.count = sum(len(dataset.splits[split]) for split in self.splits)
        needed = self.count * config.cached_views * network.architecture.packed_bytes
        self.has_features = bool(frozen) and 0 < needed <= self._budget
        if self.has_features:
            self._backbone = jax.device_put(for_prediction(frozen, network.forms))
            self._backbone_key = cache.digest(*(frozen[name] for name in sorted(frozen)))
        elif frozen and needed:
            logger.info(
                "The features (%.1f GB) do not fit the cache, so each step computes them.",
                needed / 1e9,
            )

    def training_views(self) -> list[list[Examples]]:
        """For each view of the data, the examples of each training split."""
        views = self._config.cached_views if self.has_features else 1
        return [[self.examples(split, view) for split in self.splits] for view in range(views)]

    def examples(self, split: str, view: int = 0) -> Examples:
        """View 0 is the pictures as they are, view 1 their mirror images if flips are on, and
        each later view one random augmentation."""
        records = self._dataset.splits[split]
        boxes, labels = pad_objects(records, self._config.train_on_difficult)
        if not self.has_features:
            images = cache.image_rows(records, self._config.image_size, self._budget)
            return Examples(images, boxes, labels)
        plain = Examples(cache.DecodedImages(records, self._config.image_size), boxes, labels)
        return self._features(plain, _View.number(view, self._config.augment), records, split)

    def _features(
        self, plain: Examples, view: "_View", records: Sequence[Record], split: str
    ) -> Examples:
        network, count = self._network, len(records)
        size = MOSAIC_IMAGES * -(-network.forms.images_per_call // MOSAIC_IMAGES)
        # A mosaic mixes the images of a batch, so each view groups them anew.
        order = (
            np.random.default_rng(view.seed).permutation(count)
            if view.augment
            else np.arange(count)
        )
        batches = np.resize(order, -(-count // size) * size).reshape(-1, size)

        def viewed(indices: np.ndarray, images: np.ndarray) -> Scene:
            scene = Scene(images, plain.boxes[indices], plain.labels[indices])
            return _apply_view(view, network.forms, indices, scene)

        def features(indices: np.ndarray) -> np.ndarray:
            images = viewed(indices, cache.take(plain.inputs, indices)).image
            calls = np.split(np.asarray(images), max(size // network.forms.images_per_call, 1))
            return np.concatenate([_packed_features(network, self._backbone, x) for x in calls])

        def compute() -> Iterator[np.ndarray]:
            pieces = ordered_map(features, batches, network.forms.calls_at_once)
            return track(
                f"Features of {split}, view {view.seed + 1}: batches", pieces, len(batches)
            )

        architecture = network.architecture
        images_key = cache.images_key(records, architecture.image_size)
        key = cache.digest(
            images_key,
            self._backbone_key,
            architecture.stages,
            bool(architecture.head.width),
            network.forms,
            view,
            size,
        )
        rows = cache.cached_rows(
            key, (batches.size, architecture.packed_bytes), compute, self._budget
        )
        # The boxes do not depend on the pixels, so one pixel is enough to move them again.
        blank = np.zeros((size, 1, 1, 3), np.uint8)
        _, boxes, labels = (
            np.concatenate(parts)[:count]
            for parts in zip(*(viewed(indices, blank) for indices in batches), strict=True)
        )
        return Examples(rows[:count], *_without_padding(boxes, labels))


@dataclasses.dataclass(frozen=True)
class _View:
    seed: int
    mirrored: bool = False
    augment: Augment | None = None

    @classmethod
    def number(cls, view: int, augment: Augment) -> "_View":
        if view == 0 or (view == 1 and augment.flip):
            return cls(view, mirrored=view == 1)
        return cls(view, augment=augment)


def _apply_view(view: _View, forms: Forms, indices: np.ndarray, scene: Scene) -> Scene:
    if view.augment:
        return _augmented(view.augment, forms, view.seed, indices, scene)
    if view.mirrored:
        boxes = scene.boxes[..., [2, 1, 0, 3]] * np.float32([-1, 1, -1, 1]) + np.float32(
            [1, 0, 1, 0]
        )
        return Scene(scene.image[:, :, ::-1], boxes, scene.labels)
    return scene


@partial(jax.jit, static_argnums=(0, 1))
def _augmented(
    settings: Augment, forms: Forms, seed: int, indices: jax.Array, scene: Scene
) -> Scene:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)
    scene = random_augment(keys, scene, settings, forms)
    return scene._replace(image=scene.image.round().astype(np.uint8))


@partial(jax.jit, static_argnums=0)
def _packed_features(network: Network, variables: Variables, images: jax.Array) -> jax.Array:
    return network.apply(variables, images, method=Network.packed_features)


def pad_objects(records: Sequence[Record], with_difficult: bool) -> tuple[np.ndarray, np.ndarray]:
    most = max(1, *(len(record.labels) for record in records))
    boxes = np.zeros((len(records), most, 4), np.float32)
    labels = np.full((len(records), most), -1, np.int32)
    for index, record in enumerate(records):
        count = len(record.labels)
        boxes[index, :count] = record.boxes
        labels[index, :count] = np.where(record.difficult & (not with_difficult), -1, record.labels)
    return boxes, labels


def _without_padding(boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same objects, with no more padding than the fullest image needs."""
    most = max((labels >= 0).sum(axis=1).max(), 1)
    order = np.argsort(labels < 0, axis=1, kind="stable")[:, :most]
    return np.take_along_axis(boxes, order[..., None], 1), np.take_along_axis(labels, order, 1)
