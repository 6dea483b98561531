"""A whole run, from its dataset to its model file and report."""

import contextlib
import dataclasses
import logging
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from yolov1_jax.backends import Backend
from yolov1_jax.config import Config
from yolov1_jax.data.cache import digest
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.errors import UserError
from yolov1_jax.inference.detector import Detector
from yolov1_jax.models.network import Architecture, Network
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.training.batches import Batches
from yolov1_jax.training.checkpoint import Checkpoints, remedy_for_no_room
from yolov1_jax.training.examples import ExampleSource, training_splits
from yolov1_jax.training.forecast import warn_if_slow
from yolov1_jax.training.initial import starting_weights
from yolov1_jax.training.loop import Loop
from yolov1_jax.training.metrics_log import MetricsLog
from yolov1_jax.training.results import Results
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.training.settings import refuse_changes
from yolov1_jax.training.state import State, from_named_arrays, named_arrays, new_state
from yolov1_jax.training.step import Constants, TrainStep
from yolov1_jax.weights.model import Weights
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)


def train(
    config: Config,
    dataset: Dataset,
    folder: RunFolder,
    report: bool = True,
    asked_for: Mapping[str, Any] = {},
) -> Detector:
    """Train in `folder`, or resume there. Raises `Interrupted` after saving on a signal."""
    grid = dataclasses.replace(config.grid, classes=len(dataset.classes))
    config = dataclasses.replace(config, grid=grid)
    network = Network(Architecture.of(config), Backend.fastest(config.precision))
    images = sum(len(dataset.splits.get(split, ())) for split in training_splits(config))
    if not images:
        raise UserError(f"{dataset.name} has no training images; see `yolov1 check {config.data}`")
    with _explaining_lack_of_room(config, folder), contextlib.ExitStack() as stack:
        with parallel.failing_together():
            summary = _summary(dataset)
            if folder.has_results():
                refuse_changes(folder, {"dataset": folder.summary()}, {"dataset": summary})
            finished = _finished_without_checkpoints(config, folder)
        if finished:
            return finished
        warn_if_slow(config, images)

        with parallel.failing_together():
            checkpoints = stack.enter_context(Checkpoints(folder.checkpoints))
            resuming = checkpoints.latest_step is not None
            trained, frozen, frozen_checksum = starting_weights(config, dataset.classes, resuming)
            source = ExampleSource(config, dataset, network, frozen)
            batches = Batches(source.training_views(), config.batch_size, config.seed)
            results = Results(config, dataset, folder, network, source, frozen)

        # A resumed run keeps its batch, even if that leaves some devices idle.
        devices = parallel.devices_for(config.batch_size // jax.process_count())
        with parallel.failing_together():
            state = _starting_state(trained, config, checkpoints, frozen_checksum)
            state = parallel.replicate(state, devices)
        with parallel.failing_together():
            if parallel.is_lead():
                folder.write_config(config, summary, asked_for)
            log = stack.enter_context(MetricsLog(folder, int(state.step)))
        counts = np.array([config.seed, batches.steps_per_epoch, config.epochs], np.int32)
        constants = Constants({} if source.has_features else frozen, *counts)
        constants = parallel.replicate(constants, devices)
        logger.info(
            "Training on %d images (%s), on %d × %s, in %s.",
            source.count,
            " and ".join(source.splits),
            len(devices) * jax.process_count(),
            devices[0].device_kind,
            folder.path,
        )

        step = TrainStep.of(network, config)
        loop = Loop(config, step, constants, batches, checkpoints, log, results, frozen_checksum)
        state = loop.run(state)
        if not results.validates:
            results.keep_last(state.average)
        elif parallel.any_host(not folder.model_file.exists())[0]:  # deleted from a finished run
            results.validate(state.average)
        with parallel.failing_together():
            detector = Detector(load_model(folder.model_file))
        if report:
            results.report(detector, log.rows)
        return detector


def _finished_without_checkpoints(config: Config, folder: RunFolder) -> Detector | None:
    """The model of a run whose checkpoints were deleted. Such a run cannot go on."""
    if not folder.lost_checkpoints():
        return None
    epochs_done = max((row["epoch"] for row in folder.history()), default=folder.config().epochs)
    if epochs_done >= config.epochs and folder.model_file.exists():
        logger.info("%s is finished, and has no checkpoints. Nothing is changed.", folder.path)
        return Detector(load_model(folder.model_file))
    raise UserError(
        f"{folder.checkpoints} has been deleted or emptied, so the run cannot go on from epoch "
        f"{epochs_done:g}. Put it back, or choose another --workdir. To build there on this run's "
        f"model, add --config.init_from={folder.path}."
    )


@contextlib.contextmanager
def _explaining_lack_of_room(config: Config, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not (remedy := remedy_for_no_room(error)):
            raise
        raise UserError(
            f"could not write {error.filename or folder.path}: {error.strerror}\n"
            f"What was saved before is kept. {remedy}, then run the same command again."
        ) from error
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"the device ran out of memory with batches of {config.batch_size} at "
            f"{config.image_size} px. Lower --config.batch_size or --config.image_size, or stop "
            "other programs that use the device."
        ) from error


def _starting_state(
    weights: Weights, config: Config, checkpoints: Checkpoints, frozen_checksum: str
) -> State:
    fresh = partial(new_state, settings=config.optimizer)
    if checkpoints.latest_step is None:
        return jax.jit(fresh)(weights)
    logger.info("Resuming from step %d.", checkpoints.latest_step)
    like = jax.eval_shape(fresh, weights)
    arrays = checkpoints.restore(named_arrays(like), frozen_checksum)
    return from_named_arrays(arrays, like)


def _summary(dataset: Dataset) -> dict[str, Any]:
    """What a resumed run must find unchanged. It holds no path or date, so the data may move."""
    summary: dict[str, Any] = {"classes": list(dataset.classes)}
    for split in ("train", "val"):
        records = dataset.splits.get(split, [])
        images = ordered_map(lambda r: r.image and zlib.crc32(r.image.read_bytes()), records)
        summary[split] = {
            "images": len(records),
            "objects": sum(len(record.labels) for record in records),
            "counts_checksum": digest(*(len(record.labels) for record in records)),
            "labels_checksum": digest(
                *(x for r in records for x in (r.boxes.astype(np.float32), r.labels, r.difficult))
            ),
            "pictures_checksum": digest(*images),
        }
    return summary
