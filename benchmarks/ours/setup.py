"""Starting a process of ours, and counting a network's arithmetic."""

import math
from typing import Any

import jax

from benchmarks.work import Job
from yolov1_jax.models.network import Architecture, Network, variable_shapes


def start(job: Job) -> None:
    """As a library user has it: only training takes the commands' heap setting."""
    if jax.default_backend() != job.device:
        raise RuntimeError(f"JAX runs on the {jax.default_backend()}, not the {job.device}")


def forward_flops(architecture: Architecture) -> float:
    """For one image, in the plain form's matrix products and convolutions."""
    image = jax.ShapeDtypeStruct((1, *architecture.image_shape), "uint8")
    return _flops(jax.make_jaxpr(Network(architecture).apply)(variable_shapes(architecture), image))


def _flops(program: Any) -> float:
    total = 0.0
    for step in program.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            length = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * length * step.outvars[0].aval.size
        elif step.primitive.name == "conv_general_dilated":
            total += 2 * math.prod(step.invars[1].aval.shape[:-1]) * step.outvars[0].aval.size
        elif "jaxpr" in step.params:
            total += _flops(step.params["jaxpr"])
    return total
