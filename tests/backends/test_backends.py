"""Each backend's operations against the plain ones, all on the CPU."""

import chex
import jax
import numpy as np
import pytest

from yolov1_jax.backends import Backend, cpu_conv
from yolov1_jax.backends.blocks import space_to_depth

# The method, the shapes of its arrays and its other arguments.
OPERATIONS = {
    "dense": ("dense", [(2, 3, 5), (5, 4)], ()),
    "stem": ("conv", [(2, 8, 12, 3), (7, 7, 3, 4)], (2,)),
    "narrow": ("conv", [(2, 5, 8, 3), (3, 3, 3, 4)], ()),
    "strided": ("conv", [(2, 8, 6, 4), (3, 3, 4, 5)], (2,)),
    "pointwise": ("conv", [(2, 4, 6, 4), (1, 1, 4, 5)], (2,)),
    "dilated": ("conv", [(2, 7, 5, 4), (3, 3, 4, 5)], (1, 2)),
    "depthwise": ("depthwise", [(2, 5, 4, 3), (3, 3, 1, 3)], ()),
    "depthwise, 3×3 with stride": ("depthwise", [(2, 6, 4, 3), (3, 3, 1, 3)], (2,)),
    "depthwise, 5×5 with stride": ("depthwise", [(3, 4, 8, 2), (5, 5, 1, 2)], (2,)),
    "small stem": ("conv", [(2, 8, 12, 3), (3, 3, 3, 32)], (2,)),
    "pool2": ("max_pool", [(2, 6, 8, 3)], (2,)),
    "pool3": ("max_pool", [(2, 6, 8, 3)], (3,)),
    "attention": ("attention", [(2, 5, 3, 4)] * 3, ()),
}
BACKENDS = ("cpu", "gpu", "tpu")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_values_and_gradients_equal_the_plain_backends(operation):
    method, shapes, options = OPERATIONS[operation]

    def value_and_gradients(backend, arrays):
        value, backward = jax.vjp(lambda *x: getattr(backend, method)(*x, *options), *arrays)
        return value, backward(normal(value.shape)[0])

    backends = [Backend(), *map(Backend, BACKENDS)]
    results = jax.jit(lambda arrays: [value_and_gradients(each, arrays) for each in backends])
    plain, *others = jax.device_get(results(normal(*shapes)))
    chex.assert_trees_all_close(plain, *others, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "shapes", "options"),
    [
        ("dense", [(2, 3, 6), (6, 5)], ()),
        ("dense", [(1, 5), (5, 4)], ()),
        ("conv", [(2, 5, 4, 32), (3, 3, 32, 34)], (1, 2)),
        ("conv", [(1, 3, 3, 34), (3, 3, 34, 32)], ()),
        ("conv", [(2, 5, 4, 32), (1, 1, 32, 34)], (2,)),
        ("conv", [(2, 6, 4, 16), (3, 3, 16, 33)], (2,)),
        ("conv", [(2, 2, 2, 32), (3, 3, 32, 32)], (1, 3)),
        ("conv", [(3, 7, 6, 16), (3, 3, 16, 32)], ()),
        ("conv", [(2, 3, 5, 16), (3, 3, 16, 16)], ()),
        ("conv", [(2, 5, 8, 3), (3, 3, 3, 16)], ()),
        ("conv", [(2, 8, 12, 3), (7, 7, 3, 16)], (2,)),
        ("dense", [(70, 6), (6, 5)], ()),
        ("dense", [(3, 200), (200, 201)], ()),
        ("dense", [(3, 5), (5, 7)], ()),
        ("conv", [(2, 6, 4, 48), (3, 3, 48, 33)], (2,)),
    ],
)
def test_bfloat16_products_on_a_cpu_are_exact_for_small_integers(method, shapes, options):
    def value_and_gradients(backend, arrays):
        value, backward = jax.vjp(lambda *x: getattr(backend, method)(*x, *options), *arrays)
        predicted = getattr(backend, method)(*arrays, *options)
        return predicted, value, backward(normal(value.shape)[0].round())

    arrays = [x.round() for x in normal(*shapes)]
    results = jax.jit(value_and_gradients, static_argnums=0)
    chex.assert_trees_all_equal(results(Backend("cpu", True), arrays), results(Backend(), arrays))


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_batch_in_pieces_gives_the_gradients_of_the_whole(monkeypatch, bfloat16):
    def value_and_gradients(backend):
        value, backward = jax.vjp(backend.conv, *arrays)
        return value, backward(normal(value.shape)[0].round())

    arrays = [x.round() for x in normal((6, 3, 4, 32), (3, 3, 32, 32))]
    monkeypatch.setattr(cpu_conv, "_NUMBERS_PER_PIECE", 4 * arrays[0][0].size)
    results = jax.jit(value_and_gradients, static_argnums=0)
    assert "scan" in str(results.trace(Backend("cpu", bfloat16)).jaxpr)
    chex.assert_trees_all_equal(results(Backend("cpu", bfloat16)), results(Backend()))


def test_a_value_past_the_edge_of_its_image_does_not_reach_the_next():
    x, kernel = normal((2, 3, 4, 32), (3, 3, 32, 32))
    x[0] = np.inf
    assert np.isfinite(jax.jit(Backend("cpu", True).conv)(x, kernel)[1]).all()


@pytest.mark.parametrize("platform", ["plain", *BACKENDS])
def test_of_equal_values_only_the_first_gets_a_pools_gradient(platform):
    gradient = jax.grad(lambda x: Backend(platform).max_pool(x, 2).sum())(np.ones((1, 2, 2, 1)))
    assert gradient.ravel().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("platform", ["plain", *BACKENDS])
def test_resampling_a_ramp_gives_the_positions(platform):
    image = np.uint8(np.tensordot(np.indices((4, 6)), [[10, 0, 40], [0, 10, 1]], (0, 0)))
    rows, columns = np.float32([0, 1.25, 3]), np.float32([5, 4.5, 0.1, 0])
    expected = [[[10 * y, 10 * x, 40 * y + x] for x in columns] for y in rows]
    resampled = jax.jit(Backend(platform).resample)(image, rows, columns)
    np.testing.assert_allclose(resampled, expected, atol=1e-4)


def test_attention_against_jax():
    arrays = normal(*[(2, 5, 3, 4)] * 3)
    expected = jax.jit(jax.nn.dot_product_attention)(*arrays)
    np.testing.assert_allclose(jax.jit(Backend().attention)(*arrays), expected, atol=1e-5)


def test_space_to_depth_lists_a_patch_row_by_row():
    assert space_to_depth(np.arange(8).reshape(1, 2, 4, 1), 2).tolist() == [
        [[[0, 1, 4, 5], [2, 3, 6, 7]]]
    ]


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
def test_flash_attention_on_an_odd_number_of_tokens():
    def gradients(backend):
        return jax.grad(lambda x: (backend.attention(*x).astype(np.float32) ** 2).sum())(arrays)

    arrays = [jax.numpy.bfloat16(x) for x in normal(*[(2, 1025, 6, 64)] * 3)]
    for fast, plain in zip(gradients(Backend("gpu", True)), gradients(Backend()), strict=True):
        fast, plain = np.float32(fast), np.float32(plain)
        assert np.linalg.norm(fast - plain) < 0.02 * np.linalg.norm(plain)
