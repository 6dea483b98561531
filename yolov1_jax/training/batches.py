"""The batch for each step. It depends on the seed and the step alone, so a run resumes exactly."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from yolov1_jax.core.augment import Sample
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.prefetch import THREADS, ordered_map
from yolov1_jax.training.examples import Examples

_SHARE_OF_DEVICE_MEMORY = 0.35


class Batches:
    def __init__(self, views: list[list[Examples]], batch_size: int, seed: int) -> None:
        """`views` holds one or more copies of the data, each in one or more parts."""
        parts = [part for view in views for part in view]
        self._views, self._batch_size, self._seed = len(views), batch_size, seed
        self._inputs = [part.inputs for part in parts]
        self._features = [part.features for part in parts if part.features is not None]
        self._starts = np.cumsum([0, *(len(part.labels) for part in parts)])
        self._count = int(self._starts[-1]) // len(views)
        self.steps_per_epoch = math.ceil(self._count / batch_size)

        most = max(part.labels.shape[1] for part in parts)
        self._boxes = np.concatenate([_widen(part.boxes, most, 0) for part in parts])
        self._labels = np.concatenate([_widen(part.labels, most, -1) for part in parts])
        self._resident = self._move_to_device()

    def iterate(self, first_step: int, last_step: int) -> Iterator[Sample]:
        """The batches of these steps, on the devices, loaded ahead by background threads."""
        threads = 1 if self._resident is not None else min(THREADS, 8)
        return ordered_map(self.load, range(first_step, last_step), threads)

    def indices(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.steps_per_epoch)
        places = np.arange(place * self._batch_size, (place + 1) * self._batch_size)
        # An epoch's last batch is filled from its start, so that no image is dropped.
        images = _permutation(self._seed, epoch, self._count)[places % self._count]
        return (images + epoch) % self._views * self._count + images

    def load(self, step: int) -> Sample:
        indices = parallel.host_share(self.indices(step))
        if self._resident is not None:
            return _gather(self._resident, indices[None])
        parts = np.searchsorted(self._starts, indices, side="right") - 1
        places = list(zip(parts, indices - self._starts[parts], strict=True))
        inputs, features = (
            np.stack([rows[part][row] for part, row in places]) if rows else None
            for rows in (self._inputs, self._features)
        )
        return Sample(
            *parallel.shard((inputs, self._boxes[indices], self._labels[indices], features))
        )

    def _move_to_device(self) -> Sample | None:
        """All examples on a lone accelerator with room for them, so that a step copies nothing."""
        arrays = [*self._inputs, *self._features]
        fits = sum(math.prod(rows.shape) for rows in arrays) < _room_on_device()
        if not (fits and all(isinstance(rows, np.ndarray) for rows in arrays)):
            return None
        inputs, features = (
            jnp.concatenate(parallel.replicate(rows)) if rows else None
            for rows in (self._inputs, self._features)
        )
        boxes, labels = parallel.replicate((self._boxes, self._labels))
        return Sample(inputs, boxes, labels, features)  # type: ignore[arg-type]


def _room_on_device() -> float:
    """In bytes. A CPU states no limit, and so has none to spare."""
    memory = jax.local_devices()[0].memory_stats() or {}
    return _SHARE_OF_DEVICE_MEMORY * memory.get("bytes_limit", 0) * (jax.device_count() == 1)


@jax.jit
def _gather(examples: Sample, indices: jax.Array) -> Sample:
    return jax.tree.map(lambda rows: rows[indices], examples)


@functools.lru_cache(maxsize=4)
def _permutation(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _widen(objects: np.ndarray, count: int, fill: int) -> np.ndarray:
    padding = [(0, 0)] * objects.ndim
    padding[1] = (0, count - objects.shape[1])
    return np.pad(objects, padding, constant_values=fill)
