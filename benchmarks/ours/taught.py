"""The training step of `voc_fast`, with its augmentation and its teacher."""

from functools import partial

import jax
import numpy as np

from benchmarks import recipes
from benchmarks.work import Job, Row, Work
from yolov1_jax import encode_targets, yolo_loss
from yolov1_jax.backends import Backend
from yolov1_jax.models.network import Architecture, Network
from yolov1_jax.runtime import heap, parallel
from yolov1_jax.training.state import new_state
from yolov1_jax.training.step import Constants, TrainStep, compile_step
from yolov1_jax.weights.model import fold_batch_norm, nest


def step(job: Job) -> Work:
    parallel.start()
    config, (trained, frozen, _), batch = recipes.taught(job)
    network = Network(Architecture.of(config), Backend.fastest())
    state = parallel.replicate(jax.jit(partial(new_state, settings=config.optimizer))(trained))
    constants = parallel.replicate(Constants(frozen, *np.int32([0, 1000, 1000])))
    compiled, sharded = compile_step(TrainStep.of(network, config)), parallel.shard(batch)

    def steps() -> None:
        nonlocal state
        for _ in range(recipes.CHECKED_STEPS):
            state, _ = compiled(state, constants, sharded)
            heap.release_stranded_memory()
        jax.block_until_ready(state)

    @jax.jit
    def unaugmented_loss(variables: dict, images: jax.Array) -> jax.Array:
        predictions, _ = network.apply(variables, images, train=True, mutable="batch_stats")
        targets = encode_targets(batch.boxes, batch.labels, config.grid)
        return yolo_loss(predictions, targets, config.grid, config.loss)

    with job.compiling():
        steps()
    loss = unaugmented_loss(nest(fold_batch_norm(frozen) | trained), batch.image)
    job.settle(steps)
    row = Row({"": steps}, recipes.CHECKED_STEPS * config.batch_size, turns=7)
    return Work({"step": row}, numbers=[float(loss)])
