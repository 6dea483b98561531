"""Devices and hosts: starting them, and moving arrays onto them."""

import ctypes
import functools
import os
import platform
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolov1_jax.storage import cache_folder

AXIS = "devices"


@functools.cache
def start() -> None:
    """Prepare a process that belongs to this project. Call it before JAX touches a device."""
    if "JAX_COORDINATOR_ADDRESS" in os.environ:
        _join_hosts(os.environ["JAX_COORDINATOR_ADDRESS"])
    elif "," in os.environ.get("TPU_WORKER_HOSTNAMES", "") or os.environ.get("YOLOV1_POD"):
        jax.distributed.initialize()
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    _keep_freed_memory()


def _join_hosts(coordinator: str) -> None:
    jax.distributed.initialize(
        coordinator,
        num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
        process_id=int(os.environ["JAX_PROCESS_ID"]),
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large buffers: faulting them in again can outlast the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in {trim_threshold: -1, mmap_max: 0, arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def is_lead() -> bool:
    """Whether this is the one host that writes logs and results."""
    return jax.process_index() == 0


def any_host(*flags: bool) -> list[bool]:
    """Each flag, true if it is on any host. Every host must call this at the same point."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


def wait_for_hosts() -> None:
    any_host(True)


def host_share(batch: np.ndarray) -> np.ndarray:
    """This host's rows of a batch that spans all hosts."""
    return np.split(batch, jax.process_count())[jax.process_index()]


def shard(batch: Any) -> Any:
    """Spread this host's rows over its devices, in the layout that `pmap` takes."""
    devices = jax.local_device_count()
    split = jax.tree.map(lambda rows: rows.reshape(devices, -1, *rows.shape[1:]), batch)
    return jax.device_put(split, _sharding(AXIS))


def replicate(tree: Any) -> Any:
    """Copy to each of this host's devices, with no leading device axis."""
    return jax.device_put(tree, _sharding())


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec(*axes))
