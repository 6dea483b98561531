"""What a step changes, and so what a checkpoint holds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from yolov1_jax.config import Optimizer
from yolov1_jax.training.optimizer import descent
from yolov1_jax.weights.model import Weights


class State(NamedTuple):
    step: Array
    params: Weights  # a frozen backbone's are not among them
    batch_stats: Weights
    optimizer: optax.OptState
    average: Weights  # of `params` and `batch_stats`


def new_state(weights: Weights, settings: Optimizer) -> State:
    params = {name: value for name, value in weights.items() if name.startswith("params/")}
    batch_stats = {name: value for name, value in weights.items() if name not in params}
    # A copy, because one buffer cannot be donated twice.
    average = jax.tree.map(jnp.copy, weights)
    optimizer = descent(settings).init(params)
    return State(jnp.zeros((), jnp.int32), params, batch_stats, optimizer, average)


def named_arrays(state: State) -> dict[str, Any]:
    """The state under names that do not depend on how Optax nests its own."""

    def name(path: tuple[Any, ...]) -> str:
        keys = (key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
        return jax.tree_util.keystr(tuple(keys), simple=True, separator="-").replace("/", "-")

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def from_named_arrays(arrays: dict[str, Any], like: State) -> State:
    leaves = [arrays[name] for name in named_arrays(like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
