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
    # Rounding to bfloat16 moves a few boxes past the threshold, or to another class.
    same_boxes: float = 0.75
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
    size, many, images = (64, 8, 8) if quick else (448, 64, 64)
    run = {"batch": 4 if quick else 16, "images": images}
    epoch = {"epoch": "1.2× the peer in float32"}
    fast, trained = {"network": "fast", "size": size}, {"network": "trained", "size": 0}
    ours, both = ("ours",), ("ours", "peer")
    counts = {"counts": [1, many]}
    return [
        Case(
            "core",
            "core.functions",
            both,
            {"large": 128 if quick else 4096},
        ),
        Case(
            "scoring",
            "core.scoring",
            both,
            {"images": 100 if quick else 4952},
            {"AP": "10× the peer"},
            tolerance=1e-6,
        ),
        Case(
            "detect_trained",
            "detection.detect",
            _CPU_SIDES,
            trained | counts,
            dict.fromkeys(["1", "64"], "2× the peer in float32, 1.2× in bfloat16"),
        ),
        Case(
            "detect_fast",
            "detection.detect",
            _CPU_SIDES,
            fast | counts,
            dict.fromkeys(["1", "64"], "1.2× the peer in float32"),
        ),
        Case(
            "int8_fast",
            "detection.int8",
            ("ours", "peer_bfloat16"),
            fast | counts,
            dict.fromkeys(["1", "64"], "1.5× the peer"),
            same_boxes=0.5,
        ),
        Case(
            "train_voc_fast",
            "taught.step",
            _CPU_SIDES,
            targets={"step": "1.2× the peer in float32"},
            tolerance=0.02,
        ),
        Case("train_fast", "training.train", _CPU_SIDES, run | fast, epoch),
        *(
            Case(
                f"train_resnet18_{side}",
                "training.train",
                _CPU_SIDES,
                run | {"network": "resnet18", "size": min(size, side), "images": min(images, most)},
                epoch,
            )
            for side, most in ((224, 64), (448, 32))
        ),
        *map(_same_update, ["fast", "resnet18"]),
        *(_same_update(network, "bfloat16") for network in ("fast", "resnet18")),
        Case("help", "commands.usage", ours, targets={"from process start": "0.3 s"}),
        Case("predict_trained", "commands.predict", both, trained, {"one photo": "4 s"}),
        Case(
            "predict_fast",
            "commands.predict",
            both,
            fast | {"photos": 2 if quick else 24, "frames": 4 if quick else 120},
        ),
        Case("eval_fast", "commands.evaluate", ours, fast),
        Case("scale", "scale.growth", ours, {"images": 20 if quick else 5011}),
    ]


def _same_update(network: str, precision: str = "float32") -> Case:
    """Not timed: without randomness, a few steps must give the same losses and movement."""
    sides = ("ours", "peer_float32")
    options = {"network": network, "precision": precision}
    return Case(
        f"same_{network}_{precision}",
        "training.updates",
        sides,
        options,
        tolerance=0.02,
        on_cpu=True,
    )
