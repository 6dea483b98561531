"""A split as arrays: one row of input for each image, and its padded objects."""

import logging
from typing import NamedTuple

import numpy as np

from yolov1_jax.config import Config
from yolov1_jax.data.cache import Rows, image_rows
from yolov1_jax.data.crops import on_crops
from yolov1_jax.data.dataset import Dataset, Record, pad_objects
from yolov1_jax.models.network import Network
from yolov1_jax.training.features import FeatureCache, describe_views
from yolov1_jax.training.teacher import teacher_maps
from yolov1_jax.weights.model import Weights
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)


class Examples(NamedTuple):
    inputs: Rows  # uint8 images, or packed features
    boxes: np.ndarray  # (images, N, 4)
    labels: np.ndarray  # (images, N)
    features: Rows | None = None  # a teacher's maps


def training_splits(config: Config) -> list[str]:
    return ["train", "val"] if config.train_split == "trainval" else ["train"]


class ExampleSource:
    """Makes a dataset's examples: images or, for a frozen backbone, their cached features."""

    def __init__(self, config: Config, dataset: Dataset, network: Network, frozen: Weights) -> None:
        self._config, self._dataset = config, dataset
        self._budget = config.cache_gigabytes * 1e9
        self._records: dict[str, list[Record]] = {}
        self.splits = [split for split in training_splits(config) if dataset.splits.get(split)]
        self.count = sum(len(self.records(split)) for split in self.splits)
        self.has_features = config.backbone.frozen and config.cached_views > 0
        if self.has_features:
            needed = self.count * config.cached_views * network.architecture.packed_bytes
            if not (fits := needed <= self._budget):
                logger.info(
                    "The features (%.1f GB) do not fit the cache, so each step computes them.",
                    needed / 1e9,
                )
            budget = self._budget if fits else 0
            self._features = FeatureCache(network, frozen, config.augment, budget)
            logger.info("Training on %s.", describe_views(config.cached_views, config.augment))

    def records(self, split: str) -> list[Record]:
        if split not in self._records:
            # Scored on their own, the whole images would only show that they need tiles.
            with_whole = split in self.splits
            self._records[split] = on_crops(
                self._dataset.splits[split], self._config.tile, with_whole
            )
        return self._records[split]

    def training_views(self) -> list[list[Examples]]:
        """For each view of the data, the examples of each training split."""
        teacher = load_model(self._config.teacher.model) if self._config.teacher.model else None

        def taught(split: str, view: int) -> Examples:
            maps = teacher_maps(teacher, self.records(split), self._budget) if teacher else None
            return self.examples(split, view)._replace(features=maps)

        views = self._config.cached_views if self.has_features else 1
        return [[taught(split, view) for split in self.splits] for view in range(views)]

    def examples(self, split: str, view: int = 0) -> Examples:
        records = self.records(split)
        objects = pad_objects(records, self._config.train_on_difficult)
        if self.has_features:
            return Examples(*self._features.view(view, split, records, *objects))
        return Examples(image_rows(records, self._config.image_size, self._budget), *objects)
