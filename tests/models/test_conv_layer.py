"""`Conv` pools before it normalises. Flax's layers, in the usual order, say what must come out."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from yolov1_jax.backends import Backend
from yolov1_jax.models.layers import Conv
from yolov1_jax.runtime.parallel import AXIS


class Usual(nn.Module):
    window: int

    @nn.compact
    def __call__(self, x, train):
        kernel = self.param("kernel", nn.initializers.zeros, (3, 3, 2, 4))
        y = jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        y = nn.BatchNorm(not train, momentum=0.9, axis_name=AXIS, name="norm")(y)
        return nn.max_pool(y, (self.window,) * 2, (2, 2), [(self.window - 2,) * 2] * 2)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("window", [2, 3])
def test_pooling_first_changes_nothing_even_for_negative_scales(window, train):
    rng = np.random.default_rng(0)
    x, kernel, weights = (
        rng.standard_normal(shape, np.float32)
        for shape in [(2, 3, 4, 6, 2), (3, 3, 2, 4), (3, 2, 3, 4)]
    )
    norm = {"scale": np.float32([1.5, -2, 0.5, -0.1]), "bias": np.float32([0, 1, -1, 2])}
    statistics = {"norm": {"mean": np.float32([1, 0, -1, 2]), "var": np.float32([1, 2, 3, 4])}}

    def results(layer):
        def objective(params, x):
            variables = {"params": params, "batch_stats": statistics}
            y, updated = layer.apply(variables, x, train, mutable="batch_stats")
            return (y * weights).sum(), (y, updated)

        on_each_device = jax.vmap(
            jax.grad(objective, (0, 1), has_aux=True), (None, 0), axis_name=AXIS
        )
        return jax.jit(on_each_device)({"kernel": kernel, "norm": norm}, x)

    ours = Conv(4, 3, Backend("cpu", axis_name=AXIS), batch_norm=True, pool=window)
    chex.assert_trees_all_close(results(ours), results(Usual(window)), atol=1e-4)
