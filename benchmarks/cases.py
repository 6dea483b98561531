"""The cases. `function` names one in both `ours` and `peer`, which is called with `options`."""

from dataclasses import dataclass, field
from typing import Any

_CPU_SIDES = ("ours", "peer_float32", "peer_bfloat16")
_GPU_SIDES = ("ours", "peer_bfloat16")


@dataclass(frozen=True)
class Case:
    name: str
    function: str
    sides: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)  # by row
    tolerance: float = 1e-3  # relative, between the sides' results
    lane: int = 0  # our sides in one lane compile for the GPU one after the other
    on_cpu: bool = False


def peak(gpu: bool, quick: bool) -> Case:
    sides = ("peer_bfloat16",) if gpu else _CPU_SIDES
    return Case("peak", "core.product", sides, {"side": 256 if quick else 8192 if gpu else 2048})


def gpu_cases(quick: bool) -> list[Case]:
    size = 64 if quick else 448
    run = {"size": size, "batch": 4 if quick else 64, "images": 12 if quick else None}
    fast = {"network": "fast", "size": size, "resized": True}
    return [
        Case(
            "train_paper",
            "training.train",
            _GPU_SIDES,
            run | {"network": "paper"},
            {"step": "1.2× the peer, and 3,000 images/s", "epoch": "2× the peer"},
        ),
        Case(
            "detect_fast_one",
            "detection.detect",
            _GPU_SIDES,
            fast | {"counts": [1]},
            {"1": "1 ms"},
        ),
        Case(
            "detect_fast_many",
            "detection.detect",
            _GPU_SIDES,
            fast | {"counts": [8, 20] if quick else [64, 512]},
            dict.fromkeys(["64", "512"], "2× the peer"),
            lane=1,
        ),
        Case(
            "train_resnet18",
            "training.train",
            _GPU_SIDES,
            run | {"network": "resnet18"},
            {"epoch": "2× the peer"},
            lane=1,
        ),
        *map(_same_update, ["paper", "resnet18"]),
    ]


def cpu_cases(quick: bool) -> list[Case]:
    return []


def _same_update(network: str) -> Case:
    """Not timed: without randomness, a few steps must give both sides the same weights."""
    sides = ("ours", "peer_float32")
    options = {"network": network}
    return Case(f"same_{network}", "training.updates", sides, options, tolerance=0.02, on_cpu=True)
