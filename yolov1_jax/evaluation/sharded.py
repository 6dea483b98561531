"""Running a model over a whole split, on every device and host."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from yolov1_jax.core.nms import PaddedDetections
from yolov1_jax.data.cache import Rows, take
from yolov1_jax.data.dataset import Record
from yolov1_jax.evaluation.tables import DetectionTable
from yolov1_jax.inference.engine import SCORING
from yolov1_jax.inference.forward import detect
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.runtime.progress import track


def detect_rows(
    network: Network, variables: Variables, rows: Rows, records: Sequence[Record]
) -> DetectionTable:
    """The detections to score, from the records' images or packed features. Every host gets all."""
    per_device = 16 if len(rows.shape) == 2 else network.backend.images_per_call
    batch_size = per_device * jax.device_count()
    sizes = np.array([(record.width, record.height) * 2 for record in records])
    variables = parallel.replicate(variables)

    def load(start: int) -> Any:
        # The last batch is padded with the last image, whose copies are dropped below.
        indices = np.minimum(np.arange(start, start + batch_size), len(records) - 1)
        return parallel.shard(take(rows, parallel.host_share(indices)))

    def launch() -> Iterator[tuple[int, PaddedDetections]]:
        # From this one thread, because every host must launch in the same order.
        for start, batch in zip(starts, ordered_map(load, starts), strict=True):
            yield start, _scoring_step(network)(variables, batch)

    def collect(launched: tuple[int, PaddedDetections]) -> DetectionTable:
        start, (boxes, scores, labels) = jax.device_get(launched)
        offsets, ranks = np.nonzero(labels[: len(records) - start] >= 0)
        images = start + offsets
        return DetectionTable(
            images,
            boxes[offsets, ranks] * sizes[images],
            scores[offsets, ranks],
            labels[offsets, ranks],
        )

    starts = range(0, len(records), batch_size)
    parts = track("Scoring batches", ordered_map(collect, launch(), threads=1), len(starts))
    return DetectionTable(*map(np.concatenate, zip(*parts, strict=True)))


@functools.cache
def _scoring_step(network: Network) -> Callable[[Variables, jax.Array], PaddedDetections]:
    def step(variables: Variables, inputs: jax.Array) -> PaddedDetections:
        kept = detect(network, variables, inputs, *SCORING)
        return jax.lax.all_gather(kept, parallel.AXIS, tiled=True)

    return jax.pmap(step, parallel.AXIS, in_axes=(None, 0), out_axes=None)
