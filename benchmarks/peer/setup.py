"""Starting a PyTorch process, and compiling in it."""

import ctypes
import platform
import traceback
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.work import Job


def start(job: Job) -> None:
    if job.device == "gpu":
        torch.backends.cudnn.benchmark = True
        job.notes.append(torch.cuda.get_device_name())
    keep_freed_memory()


def keep_freed_memory() -> None:
    """What this project does on few cores, without the single arena that threads contend on."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def placement(job: Job) -> tuple[torch.device, torch.dtype]:
    dtype = torch.bfloat16 if job.precision == "bfloat16" else torch.float32
    return torch.device("cuda" if job.device == "gpu" else "cpu"), dtype


def warmed_up(job: Job, function: Callable, first_use: Callable[[Callable], Any]) -> dict[str, Any]:
    """What `first_use` makes of `function`, compiled and eager."""
    ways = {}
    if not job.eager:
        try:
            with job.compiling() as take_turn:
                ways["compiled"] = first_use(_compile(function, take_turn))
        except Exception as error:
            traceback.print_exc()
            job.notes.append(f"NOT COMPILED: {str(error)[:300]}")
    # On a GPU, compiled code always wins, and a second warm-up would hold up the others.
    if not (ways and job.device == "gpu"):
        with job.compiling() as take_turn:
            take_turn()
            ways["eager"] = first_use(function)
    return ways


def _compile(function: Callable, take_turn: Callable[[], None]) -> Callable:
    import torch._functorch.config
    from torch._inductor.compile_fx import compile_fx

    # The default backend, with all code generated before this process asks for the GPU.
    torch._functorch.config.force_non_lazy_backward_lowering = True

    def inductor(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Callable:
        compiled = compile_fx(graph, inputs)
        take_turn()
        return compiled

    return torch.compile(function, backend=inductor, dynamic=False)
