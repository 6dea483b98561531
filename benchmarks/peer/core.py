"""The hardware's peak."""

import torch

from benchmarks.peer.setup import placement
from benchmarks.work import Job, Row, Work


def product(job: Job, side: int) -> Work:
    device, dtype = placement(job)
    a, b = torch.randn((2, side, side), device=device, dtype=dtype)
    repeats = 10 if job.device == "gpu" else 1

    def multiply() -> float:
        for _ in range(repeats):
            result = a @ b
        return result[0, 0].item()

    return Work({"matrix product": Row({"": multiply}, repeats, 2 * side**3)})
