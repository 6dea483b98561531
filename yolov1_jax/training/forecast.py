"""How long a run must take on a CPU, known before any image is decoded."""

import logging
import math
import timeit

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

from yolov1_jax.config import Config
from yolov1_jax.models.network import Architecture, Network, blank_image, variable_shapes
from yolov1_jax.runtime.progress import duration

logger = logging.getLogger(__name__)
_MATRIX_SIDE = 1024
_WORTH_SAYING, _WORTH_ADVICE = 60, 3600


def warn_if_slow(config: Config, images: int) -> None:
    if jax.default_backend() != "cpu" or config.backbone.frozen:
        return
    # The gradient takes twice the operations of the forward pass.
    operations = 3 * forward_operations(Architecture.of(config)) * images * config.epochs
    seconds = operations / _operations_per_second()
    if seconds > _WORTH_SAYING:
        logger.warning(
            "No accelerator found. Even at this CPU's peak speed, %d epochs take at least %s "
            "(h:mm:ss). The progress bar will show the measured time.",
            config.epochs,
            duration(seconds),
        )
    if seconds > _WORTH_ADVICE:
        logger.warning(
            "For a CPU, use --config voc_cpu, or shrink this run with "
            "--config.backbone.name=resnet18 --config.image_size=224 --config.epochs=15."
        )


def forward_operations(architecture: Architecture) -> int:
    """The multiplications and additions of the convolutions and products, for one image."""
    inputs = variable_shapes(architecture), blank_image(architecture)
    return _operations(jax.make_jaxpr(Network(architecture).apply)(*inputs).jaxpr)


def _operations(program: Jaxpr) -> int:
    total = 0
    for equation in program.eqns:
        total += sum(map(_operations, jaxprs_in_params(equation.params)))
        if equation.primitive in (jax.lax.conv_general_dilated_p, jax.lax.dot_general_p):
            _, kernel, output = (x.aval.shape for x in equation.invars + equation.outvars)  # type: ignore[attr-defined]
            axes = equation.params["dimension_numbers"]
            summed = (
                axes[0][1] if equation.primitive is jax.lax.dot_general_p else axes.rhs_spec[1:]
            )
            total += 2 * math.prod(output) * math.prod(kernel[axis] for axis in summed)
    return total


def _operations_per_second() -> float:
    matrix = jnp.ones((_MATRIX_SIDE, _MATRIX_SIDE))
    times = timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=5)
    return 2 * _MATRIX_SIDE**3 / min(times)
