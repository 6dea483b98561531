import chex
import jax
import numpy as np

from yolov1_jax.training import batches
from yolov1_jax.training.examples import Examples


def examples(first, count, objects):
    """Every value of an example is its number."""
    shapes = (4, 4, 3), (objects, 4), (objects,), (2, 2, 5)
    numbers, types = np.arange(first, first + count), (np.uint8, np.float32, np.int32, np.uint8)
    return Examples(
        *(
            np.multiply.outer(numbers, np.ones(s)).astype(t)
            for s, t in zip(shapes, types, strict=True)
        )
    )


def test_batches_kept_on_the_device_equal_those_from_the_host(monkeypatch):
    views = [[examples(0, 7, 2), examples(7, 4, 3)]]
    from_host = batches.Batches(views, 8, seed=0)
    monkeypatch.setattr(batches, "_room_on_device", lambda: 1e9)
    resident = batches.Batches(views, 8, seed=0)
    monkeypatch.setattr(
        batches.parallel, "shard", lambda batch: jax.tree.map(lambda x: x[None], batch)
    )
    expected = list(from_host.iterate(0, 4))
    monkeypatch.delattr(batches.parallel, "shard")  # nothing may be copied to the device any more
    chex.assert_trees_all_equal(jax.device_get(list(resident.iterate(0, 4))), expected)

    first_epoch = jax.tree.map(lambda *x: np.concatenate(x, axis=1)[0], *expected[:2])
    numbers = first_epoch.image[:, 0, 0, 0]
    assert set(numbers) == set(range(11))
    np.testing.assert_array_equal(first_epoch.features[:, 0, 0, 0], numbers)
    np.testing.assert_array_equal(first_epoch.labels[:, 0], numbers)
