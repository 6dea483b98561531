"""Devices and hosts: starting them, and moving arrays onto them."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolov1_jax.errors import UserError
from yolov1_jax.runtime.process import prepare_process

AXIS = "devices"
_MESSAGE_BYTES = 2048
# A host that has failed is gone after the first, and the others give up on it after the second.
_EXIT_SECONDS, _HEARTBEAT_SECONDS = 10, 30


@functools.cache
def start() -> None:
    """`prepare_process`, and join the other hosts. Call it before JAX touches a device."""
    prepare_process()
    arguments = cluster_arguments(os.environ, jax.config.values["jax_platforms"] or "")
    if arguments is not None and not jax.distributed.is_initialized():
        on_sigterm = signal.getsignal(signal.SIGTERM)
        jax.distributed.initialize(**arguments, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        # JAX's preemption service, which Orbax needs, would swallow SIGTERM outside the loop.
        signal.signal(signal.SIGTERM, on_sigterm)
        _connect_hosts()


def _connect_hosts() -> None:
    """Make the first exchanges, whose timeout is short, while all hosts are still in step."""
    stdout = os.dup(1)
    os.dup2(2, 1)  # on CPUs, Gloo announces its connections on the output that --json needs
    try:
        any_host(True)
        among_all_devices = jax.pmap(lambda x: jax.lax.psum(x, AXIS), AXIS)
        among_all_devices(np.ones(jax.local_device_count())).block_until_ready()
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def cluster_arguments(environment: Mapping[str, str], platforms: str) -> dict[str, Any] | None:
    """What to give `jax.distributed.initialize`, or None if this host is alone."""
    if coordinator := environment.get("JAX_COORDINATOR_ADDRESS"):
        count, index = (environment.get(f"JAX_{x}", "") for x in ("NUM_PROCESSES", "PROCESS_ID"))
        numbers = (count, index, coordinator.partition(":")[2].rpartition(":")[2])
        if not all(number.isdecimal() for number in numbers) or int(index) >= int(count):
            raise UserError(
                "several hosts need JAX_COORDINATOR_ADDRESS=HOST:PORT, JAX_NUM_PROCESSES=N and "
                f"JAX_PROCESS_ID from 0 to N − 1; got {coordinator!r}, {count!r} and {index!r}"
            )
        return {
            "coordinator_address": coordinator,
            "num_processes": int(count),
            "process_id": int(index),
            # JAX's own defaults listen on every interface, and search for a cluster.
            "coordinator_bind_address": environment.get(
                "JAX_COORDINATOR_BIND_ADDRESS", coordinator
            ),
            "cluster_detection_method": "deactivate",
        }
    # Importing JAX puts "tpu" first only where it finds both the chips and their library.
    if not platforms.startswith("tpu"):
        return None
    workers = environment.get("TPU_PROCESS_ADDRESSES", environment.get("TPU_WORKER_HOSTNAMES"))
    if workers is None:  # a TPU VM, where JAX asks the metadata server for the other hosts
        return None if "TPU_SKIP_MDS_QUERY" in environment else {}
    return {} if "," in workers or "MEGASCALE_NUM_SLICES" in environment else None


def is_lead() -> bool:
    """Whether this is the one host that writes logs and results."""
    return jax.process_index() == 0


def any_host(*flags: bool) -> list[bool]:
    """Each flag, true if it is on any host. Every host must call this at the same point."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


@contextlib.contextmanager
def watching_hosts() -> Iterator[None]:
    """Explain a lost host, and after any failure let this one exit without waiting for others."""
    try:
        yield
    except BaseException as error:
        if jax.process_count() > 1:
            threading.Thread(target=_cut_exit_short, daemon=True).start()
            # Only Gloo raises. On accelerators, JAX ends the process when the heartbeats stop.
            if "gloo" in str(error).lower() and not isinstance(error, UserError):
                raise UserError(
                    "lost contact with another host, which has stopped or cannot be reached. "
                    "Run the same command on all hosts again to resume."
                ) from error
        raise


def _cut_exit_short() -> None:
    """At exit, JAX waits minutes for the other hosts, which may be waiting for this one."""
    threading.main_thread().join()
    time.sleep(_EXIT_SECONDS)
    os._exit(1)


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails on one host, it fails on all, so that none is left waiting.

    Every host must enter it at the same point, and the block must not talk to other hosts.
    """
    try:
        yield
    except Exception as error:
        _all_messages(str(error) or repr(error))
        raise
    for host, message in enumerate(_all_messages("")):
        if message:
            raise UserError(f"host {host} stopped: {message}")


def _all_messages(own: str) -> list[str]:
    if jax.process_count() == 1:
        return [own]
    padded = own.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES)
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row.tobytes().decode(errors="replace").rstrip() for row in rows]


def host_share(batch: np.ndarray) -> np.ndarray:
    """This host's rows of a batch that spans all hosts."""
    return np.split(batch, jax.process_count())[jax.process_index()]


def devices_for(rows: int) -> list[jax.Device]:
    """As many of this host's devices as can share this many rows equally."""
    devices = jax.local_devices()
    return devices[: max(count for count in range(1, len(devices) + 1) if rows % count == 0)]


def shard(batch: Any) -> Any:
    """Spread this host's rows over its devices, in the layout that `pmap` takes."""
    devices = devices_for(len(jax.tree.leaves(batch)[0]))
    split = jax.tree.map(lambda rows: rows.reshape(len(devices), -1, *rows.shape[1:]), batch)
    return jax.device_put(split, _sharding(devices, AXIS))


def replicate(tree: Any, devices: list[jax.Device] | None = None) -> Any:
    """Copy to these devices, or to each of this host's, with no leading device axis."""
    return jax.device_put(tree, _sharding(devices or jax.local_devices()))


def _sharding(devices: list[jax.Device], *axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec(*axes))
