import dataclasses
import re

import chex
import jax
import numpy as np
import pytest

from yolov1_jax.config import Backbone, Config, Grid, Head, Optimizer
from yolov1_jax.core.augment import Augment, Sample
from yolov1_jax.models.network import Architecture, Network, variable_shapes
from yolov1_jax.runtime import parallel
from yolov1_jax.training.state import new_state
from yolov1_jax.training.step import METRICS, Constants, TrainStep, compile_step
from yolov1_jax.weights.model import backbone_of, flatten

CONFIG = Config(
    image_size=32,
    backbone=Backbone("mini"),
    head=Head(hidden=16, dropout=0.5, channel_dropout=0.2),
    grid=Grid(size=2, classes=2),
    augment=Augment(mosaic=0.5),
    optimizer=Optimizer("sgd", learning_rate=1e-2, warmup_epochs=0, average_decay=0.9),
)
ARCHITECTURE = Architecture.of(CONFIG)
STEP = compile_step(TrainStep.of(Network(ARCHITECTURE), CONFIG))
COUNTS = np.int32([0, 1000, 100])  # seed, steps an epoch, epochs
COLLECTIVE = r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)[-\w]*\("


@pytest.fixture(scope="module")
def weights():
    random = np.random.default_rng(0)
    return {
        name: np.float32(random.normal(name.endswith(("scale", "var")), 0.05, x.shape))
        for name, x in flatten(variable_shapes(ARCHITECTURE)).items()
    }


@pytest.fixture(scope="module")
def batch():
    random = np.random.default_rng(1)
    corners = random.uniform(0, 0.5, (32, 3, 2)).astype(np.float32)
    return Sample(
        random.integers(0, 256, (32, 32, 32, 3), np.uint8),
        np.concatenate([corners, corners + 0.4], axis=-1),
        random.integers(-1, 2, (32, 3), np.int32),
    )


def inputs(weights, batch, step=0, frozen=None):
    state = jax.device_get(jax.jit(new_state, static_argnums=1)(weights, CONFIG.optimizer))
    state = state._replace(step=np.int32(step))
    return *parallel.replicate((state, Constants(frozen or {}, *COUNTS))), parallel.shard(batch)


@pytest.fixture(scope="module")
def compiled(weights, batch):
    return STEP.lower(*inputs(weights, batch)).compile()


def test_one_and_eight_devices_make_the_same_update(compiled, weights, batch):
    state, constants, _ = jax.device_get(inputs(weights, batch))
    alone = STEP(state, constants, jax.tree.map(lambda x: x[None], batch))
    together = compiled(*inputs(weights, batch))
    chex.assert_trees_all_close(*jax.device_get((together, alone)), rtol=1e-4, atol=1e-5)
    for name, value in (together[0].params | together[0].batch_stats).items():
        assert np.abs(value - weights[name]).max() > 1e-4, name


def test_the_shards_agree_and_the_old_state_is_donated(compiled, weights, batch):
    state, *others = inputs(weights, batch)
    for leaf in jax.tree.leaves(compiled(state, *others)):
        assert len(leaf.addressable_shards) == 8
        assert len({np.asarray(x.data).tobytes() for x in leaf.addressable_shards}) == 1
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize(("step", "decay"), [(0, 1 / 10), (20, 21 / 30), (500, 0.9)])
def test_the_average_starts_short_and_covers_the_statistics(compiled, weights, batch, step, decay):
    state, _ = jax.device_get(compiled(*inputs(weights, batch, step)))
    latest = state.params | state.batch_stats
    expected = {name: decay * weights[name] + (1 - decay) * latest[name] for name in weights}
    chex.assert_trees_all_close(state.average, expected, atol=1e-6)


def test_each_step_has_its_own_randomness(compiled, weights, batch):
    first, again, second = (compiled(*inputs(weights, batch, step))[1][:5] for step in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, second)


def test_devices_exchange_only_gradients_statistics_and_metrics(compiled, weights):
    exchanges = re.findall(COLLECTIVE, compiled.as_text())
    assert {kind for _, kind in exchanges} == {"all-reduce"}
    shapes = re.findall(r"\w+\[([\d,]*)\]", " ".join(shapes for shapes, _ in exchanges))
    exchanged = sum(np.prod([int(n) for n in shape.split(",") if n]) for shape in shapes)
    gradients, statistics = (
        sum(x.size for name, x in weights.items() if name.startswith(kind))
        for kind in ("params", "batch_stats")
    )
    # The statistics go once forwards, and their gradients once backwards.
    assert gradients < exchanged <= gradients + 2 * statistics + len(METRICS)


def test_the_step_on_cached_features_has_no_backbone_or_augmentation(weights, batch):
    head = {name: x for name, x in weights.items() if name not in backbone_of(weights)}
    features = batch._replace(image=np.zeros((32, ARCHITECTURE.packed_bytes), np.uint8))
    cached = STEP.lower(*inputs(head, features)).as_text()
    assert "convolution" not in cached
    other = dataclasses.replace(CONFIG, augment=Augment(flip=False, jitter=0.0))
    other_step = compile_step(TrainStep.of(Network(ARCHITECTURE), other))
    assert other_step.lower(*inputs(head, features)).as_text() == cached

    # Without the cache, its five convolutions run forwards only.
    live = STEP.lower(*inputs(head, batch, frozen=backbone_of(weights))).as_text()
    assert live.count("stablehlo.convolution") == 5


def test_mosaics_span_devices_that_hold_one_image_each(weights, batch):
    batch = jax.tree.map(lambda rows: rows[:8], batch)
    state, constants, _ = jax.device_get(inputs(weights, batch))
    alone = STEP(state, constants, jax.tree.map(lambda x: x[None], batch))
    together = STEP(*inputs(weights, batch))
    chex.assert_trees_all_close(*jax.device_get((together, alone)), rtol=1e-4, atol=1e-5)
