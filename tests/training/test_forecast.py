import pytest

from yolov1_jax.models.network import Architecture
from yolov1_jax.training.forecast import forward_operations


def test_the_papers_network_takes_the_operations_that_darknet_counts():
    assert forward_operations(Architecture()) == pytest.approx(40.6e9, rel=0.005)
