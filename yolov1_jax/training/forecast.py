"""How long a run must take on a CPU, known before any image is decoded."""

import logging
import timeit

import jax
import jax.numpy as jnp

from yolov1_jax.config import Config
from yolov1_jax.models.network import Architecture, Network, blank_image, variable_shapes
from yolov1_jax.runtime.progress import duration

logger = logging.getLogger(__name__)
_MATRIX_SIDE = 1024
_WORTH_SAYING, _WORTH_ADVICE = 60, 3600


def warn_if_slow(config: Config, images: int) -> None:
    if jax.default_backend() != "cpu" or config.backbone.frozen:
        return
    architecture = Architecture.of(config)
    forward = jax.jit(Network(architecture).apply)
    cost = forward.lower(variable_shapes(architecture), blank_image(architecture)).cost_analysis()
    assert cost is not None
    # The gradient takes twice the operations of the forward pass.
    seconds = 3 * cost["flops"] * images * config.epochs / _operations_per_second()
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


def _operations_per_second() -> float:
    matrix = jnp.ones((_MATRIX_SIDE, _MATRIX_SIDE))
    times = timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=5)
    return 2 * _MATRIX_SIDE**3 / min(times)
