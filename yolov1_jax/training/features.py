"""A frozen backbone's features for a few fixed views of each image, computed once."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from yolov1_jax.backends import Backend
from yolov1_jax.core.augment import MOSAIC_IMAGES, Augment, Sample, random_augment
from yolov1_jax.data import cache
from yolov1_jax.data.dataset import Record
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.runtime.progress import track
from yolov1_jax.weights.model import Weights, for_prediction


@dataclasses.dataclass(frozen=True)
class _View:
    """View 0 is the images as they are, and view 1 their mirror images if flips are on.

    Each other view is one random augmentation.
    """

    seed: int
    mirrored: bool = False
    augment: Augment | None = None

    @classmethod
    def number(cls, view: int, augment: Augment) -> "_View":
        if view == 0 or (view == 1 and augment.flip):
            return cls(view, mirrored=view == 1)
        return cls(view, augment=augment)

    def batches(self, count: int, size: int) -> np.ndarray:
        """(batches, size) indices. A mosaic mixes a batch's images, so each view groups anew."""
        order = np.arange(count)
        if self.augment:
            np.random.default_rng(self.seed).shuffle(order)
        return np.resize(order, -(-count // size) * size).reshape(-1, size)

    def apply(self, indices: np.ndarray, sample: Sample, backend: Backend) -> Sample:
        if self.augment:
            return _augmented(self.augment, backend, self.seed, indices, sample)
        return _mirrored(sample) if self.mirrored else sample


def describe_views(count: int, augment: Augment) -> str:
    views = [_View.number(number, augment) for number in range(count)]
    mirrored, augmented = (sum(bool(getattr(v, x)) for v in views) for x in ("mirrored", "augment"))
    return f"fixed views of each image: 1 as it is, {mirrored} mirrored and {augmented} augmented"


def weights_digest(weights: Weights) -> str:
    return cache.digest(*(weights[name] for name in sorted(weights)))


class FeatureCache:
    def __init__(
        self, network: Network, backbone: Weights, augment: Augment, budget: float
    ) -> None:
        self._network, self._augment, self._budget = network, augment, budget
        self._variables = jax.device_put(for_prediction(backbone, network.backend))
        self._batch_size = max(network.backend.images_per_call, MOSAIC_IMAGES)
        architecture = network.architecture
        self._network_key = (
            weights_digest(backbone),
            architecture.stages,
            architecture.standardises,
            network.backend.platform,
            network.backend.bfloat16,
        )

    def view(
        self,
        number: int,
        split: str,
        records: Sequence[Record],
        boxes: np.ndarray,
        labels: np.ndarray,
    ) -> tuple[cache.Rows, np.ndarray, np.ndarray]:
        """Packed features, and the padded boxes and labels as they lie in this view.

        Without a budget, the same features are computed whenever they are read.
        """
        architecture, backend = self._network.architecture, self._network.backend
        view = _View.number(number, self._augment)
        images = cache.decoded_images(records, architecture.image_size)
        batches = view.batches(len(records), self._batch_size)

        def viewed(indices: np.ndarray, pixels: np.ndarray) -> Sample:
            sample = Sample(*jax.device_put((pixels, boxes[indices], labels[indices])))
            return view.apply(indices, sample, backend)

        def features(indices: np.ndarray) -> np.ndarray:
            pixels = np.asarray(viewed(indices, cache.take(images, indices)).image)
            calls = np.split(pixels, len(pixels) // backend.images_per_call)
            return np.concatenate([_packed(self._network, self._variables, x) for x in calls])

        def compute() -> Iterator[np.ndarray]:
            pieces = ordered_map(features, batches, backend.calls_at_once)
            return track(f"Features of {split}, view {number + 1}: batch", pieces, len(batches))

        def one_row(index: int) -> np.ndarray:
            batch, place = divmod(index, self._batch_size)
            pixels = viewed(batches[batch], cache.take(images, batches[batch])).image
            return np.asarray(_packed(self._network, self._variables, pixels[place, None]))[0]

        rows: cache.Rows = cache.ComputedRows((len(records), architecture.packed_bytes), one_row)
        if self._budget:
            images_key = cache.images_key(records, architecture.image_size)
            key = cache.digest(images_key, *self._network_key, view, self._batch_size)
            shape = (batches.size, architecture.packed_bytes)
            rows = cache.cached_rows(key, shape, compute, self._budget)[: len(records)]
        # The boxes do not depend on the pixels, so one pixel is enough to move them again.
        blank = np.zeros((self._batch_size, 1, 1, 3), np.uint8)
        moved = [viewed(indices, blank)[1:3] for indices in batches]
        objects = (np.concatenate(parts)[: len(records)] for parts in zip(*moved, strict=True))
        return rows, *_without_padding(*objects)


@jax.jit
def _mirrored(sample: Sample) -> Sample:
    left, top, right, bottom = jnp.unstack(sample.boxes, axis=-1)
    boxes = jnp.stack([1 - right, top, 1 - left, bottom], axis=-1)
    return Sample(sample.image[:, :, ::-1], boxes, sample.labels)


@partial(jax.jit, static_argnums=(0, 1))
def _augmented(
    settings: Augment, backend: Backend, seed: int, indices: jax.Array, sample: Sample
) -> Sample:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)
    sample = random_augment(keys, sample, settings, backend)
    return sample._replace(image=sample.image.round().astype(np.uint8))


@partial(jax.jit, static_argnums=0)
def _packed(network: Network, variables: Variables, images: jax.Array) -> jax.Array:
    return jnp.asarray(network.apply(variables, images, method=Network.packed_features))


def _without_padding(boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same objects, with no more padding than the fullest image needs."""
    most = max((labels >= 0).sum(axis=1).max(), 1)
    order = np.argsort(labels < 0, axis=1, kind="stable")[:, :most]
    return np.take_along_axis(boxes, order[..., None], 1), np.take_along_axis(labels, order, 1)
