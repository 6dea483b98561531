import numpy as np
import pytest

from yolov1_jax.errors import UserError
from yolov1_jax.runtime import parallel

CLUSTER = {
    "JAX_COORDINATOR_ADDRESS": "127.0.0.1:8476",
    "JAX_NUM_PROCESSES": "2",
    "JAX_PROCESS_ID": "1",
}


@pytest.mark.parametrize(
    ("platforms", "environment", "joins"),
    [
        ("", {}, False),
        ("cuda", {"SLURM_JOB_ID": "1"}, False),
        ("cpu", {"TPU_WORKER_HOSTNAMES": "a,b"}, False),
        ("tpu,cpu", {}, True),
        ("tpu,cpu", {"TPU_SKIP_MDS_QUERY": "1"}, False),
        ("tpu,cpu", {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_SKIP_MDS_QUERY": "1"}, True),
        ("tpu,cpu", {"TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ("tpu,cpu", {"TPU_PROCESS_ADDRESSES": "local"}, False),
        ("tpu,cpu", {"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, True),
    ],
)
def test_only_a_tpu_host_searches_for_others(platforms, environment, joins):
    assert parallel.cluster_arguments(environment, platforms) == ({} if joins else None)


def test_a_named_coordinator_searches_for_nothing_and_listens_on_its_own_address():
    assert parallel.cluster_arguments(CLUSTER, "") == {
        "coordinator_address": "127.0.0.1:8476",
        "coordinator_bind_address": "127.0.0.1:8476",
        "num_processes": 2,
        "process_id": 1,
        "cluster_detection_method": "deactivate",
    }


@pytest.mark.parametrize(
    "mistake",
    [{"JAX_PROCESS_ID": "2"}, {"JAX_NUM_PROCESSES": ""}, {"JAX_COORDINATOR_ADDRESS": "127.0.0.1"}],
)
def test_an_incomplete_cluster_is_explained(mistake):
    with pytest.raises(UserError, match="HOST:PORT, JAX_NUM_PROCESSES"):
        parallel.cluster_arguments(CLUSTER | mistake, "")


def test_each_device_gets_its_own_consecutive_rows():
    shards = parallel.shard(np.arange(16)).addressable_shards
    assert [x.data.tolist() for x in shards] == [[[2 * i, 2 * i + 1]] for i in range(8)]
