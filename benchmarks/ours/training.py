"""Training: the step alone, and whole epochs."""

import dataclasses
import itertools
from collections.abc import Iterable
from functools import partial

import jax
import numpy as np

from benchmarks import recipes
from benchmarks.ours.setup import forward_flops
from benchmarks.work import Job, Row, Work
from yolov1_jax import LossTerms
from yolov1_jax.backends import Backend, Precision
from yolov1_jax.config import Config
from yolov1_jax.core.augment import Sample
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.models.network import Architecture, Network
from yolov1_jax.runtime import heap, parallel
from yolov1_jax.training.batches import Batches
from yolov1_jax.training.examples import ExampleSource
from yolov1_jax.training.state import new_state
from yolov1_jax.training.step import Constants, TrainStep, compile_step


class Run:
    """What `yolov1 train` sets up, without its run folder."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        parallel.start()
        self.architecture = Architecture.of(config)
        network = Network(self.architecture, Backend.fastest(config.precision))
        views = ExampleSource(config, dataset, network, {}).training_views()
        self.batches = Batches(views, config.batch_size, config.seed)
        fresh = jax.jit(partial(new_state, settings=config.optimizer))
        self.state = parallel.replicate(fresh(recipes.random_weights(self.architecture)))
        counts = np.int32([config.seed, self.batches.steps_per_epoch, config.epochs])
        self._constants = parallel.replicate(Constants({}, *counts))
        self._step = compile_step(TrainStep.of(network, config))

    def steps(self, batches: Iterable[Sample]) -> list[float]:
        """Each step's loss."""
        pending = []
        for batch in batches:
            self.state, metrics = self._step(self.state, self._constants, batch)
            pending.append(metrics)
            heap.release_stranded_memory()
        jax.block_until_ready(self.state)
        losses = np.stack(jax.device_get(pending))[:, : len(LossTerms._fields)].sum(axis=1)
        if not np.isfinite(losses).all():
            raise FloatingPointError("the loss is not finite")
        return losses.tolist()


def train(job: Job, network: str, size: int, batch: int, images: int | None) -> Work:
    run = Run(recipes.config(network, size, batch), recipes.training_data(job, images))
    flops = 3 * forward_flops(run.architecture)
    first, steps = run.batches.load(0), run.batches.steps_per_epoch
    with job.compiling() as take_turn:
        take_turn()
        run.steps([first] * 2)
    repeated = [first] * (20 if job.device == "gpu" else 1)
    stream = run.batches.iterate(0, 10_000 * steps)

    def epoch() -> None:
        run.steps(itertools.islice(stream, steps))

    job.settle(epoch)
    step = Row({"": lambda: run.steps(repeated)}, batch * len(repeated), flops, turns=7)
    return Work({"step": step, "epoch": Row({"": epoch}, batch * steps, flops, turns=7)})


def updates(job: Job, network: str, precision: Precision) -> Work:
    """The losses of a few steps, and how far they move the averaged parameters."""
    config, dataset = recipes.without_randomness(job, network)
    run = Run(dataclasses.replace(config, precision=precision), dataset)
    losses = run.steps(map(run.batches.load, range(recipes.CHECKED_STEPS)))
    start, end = recipes.random_weights(run.architecture), jax.device_get(run.state.average)
    moved = np.linalg.norm([np.linalg.norm(end[name] - start[name]) for name in run.state.params])
    return Work(numbers=[*losses, float(moved)])
