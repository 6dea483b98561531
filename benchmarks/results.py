"""Ratios, shares of the peak and the checks that the sides agree, as text and as JSON."""

import importlib.metadata
import json
import os
import platform
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.work import Job
from yolov1_jax.runtime.prefetch import CORES

_BOX_TOLERANCE, _SCORE_TOLERANCE = 0.03, 0.1


class Results:
    def __init__(self, job: Job, path: Path | None, real_images: bool) -> None:
        self._path, self._started = path, time.time()
        self._peak = 0.0
        self._rows: dict[str, Any] = {}
        self._checks: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._setting = {
            "device": job.device,
            "cores": CORES,
            # Other work slows PyTorch's spinning threads most, and so flatters this project.
            "load_at_start": round(os.getloadavg()[0], 2),
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in ("jax", "torch")},
            "images": "real" if real_images else "generated",
            "model": job.model,
            "quick": job.quick,
            "eager": job.eager,
        }
        print(", ".join(f"{key}: {value}" for key, value in self._setting.items()), flush=True)
        if os.getloadavg()[0] > (CORES) / 2:
            print("WARNING: this machine is busy, or just was. Trust only an idle one's ratios.")

    def add(self, case: Case, row: str, sides: dict[str, dict[str, Any]]) -> None:
        name, target = f"{case.name} {row}", case.targets.get(row)
        flops = max((side["flops"] for side in sides.values()), default=0)
        elapsed = time.time() - self._started
        print(f"\n[{elapsed:.0f} s] {name}" + (f"  (target: {target})" if target else ""))
        for label, side in sides.items():
            seconds = side["seconds"]
            side["median"] = statistics.median(seconds)
            side["per_second"] = side["items"] / side["median"]
            if case.name == "peak":
                self._peak = max(self._peak, flops * side["items"] / min(seconds))
            text = (
                f"  {label:14}{side['median'] * 1e3:10.3f} ms ({min(seconds) * 1e3:.3f} to "
                f"{max(seconds) * 1e3:.3f}){side['per_second']:10.1f}/s"
            )
            if flops and self._peak:
                side["share_of_peak"] = flops * side["per_second"] / self._peak
                text += f"  {side['share_of_peak']:.0%} of peak"
            if side["compile_seconds"]:
                text += f"  compile {side['compile_seconds']:.1f} s"
            text += "".join(f"  {key} {value:.4g}" for key, value in side["figures"].items())
            print(text, *(f"[{note}]" for note in [side["way"], *side["notes"]] if note))
        ratios = {
            label: ratio(sides["ours"], side)
            for label, side in sides.items()
            if label != "ours" and "ours" in sides
        }
        for label, r in ratios.items():
            print(f"  ours is {r['median']:.2f}× {label} ({r['low']:.2f} to {r['high']:.2f})")
        self._rows[name] = {"target": target, "sides": sides, "ratios": ratios}
        self._save()

    def compare(self, case: Case, outputs: dict[str, tuple[list[float], list[Any]]]) -> None:
        """Every side's outputs against ours."""
        numbers, detections = outputs.get("ours", ([], []))
        for label, (their_numbers, their_detections) in outputs.items():
            if label == "ours" or not (numbers or detections):
                continue
            if numbers:
                gap = np.max(np.abs(np.divide(their_numbers, numbers) - 1))
                agrees, text = gap <= case.tolerance, f"results differ by {gap:.1e} at most"
            else:
                share = share_in_common(detections, their_detections)
                agrees, text = share >= case.same_boxes, f"{share:.0%} of the boxes are the same"
            self._checks[f"{case.name}, {label}"] = text
            print(f"\n{case.name}, {label}: {text}")
            if not agrees:
                self.fail(f"{case.name}, {label}", f"the sides do not compute the same: {text}")
        self._save()

    def fail(self, what: str, why: str) -> None:
        if self._failures.get(what) != why:
            print(f"\nFAILED {what}: {why}")
        self._failures[what] = why
        self._save()

    def finish(self) -> int:
        elapsed = time.time() - self._started
        print(f"\nPeak: {self._peak / 1e12:.3f} TFLOP/s. The run took {elapsed:.0f} s.")
        if self._failures:
            print("FAILED:", "; ".join(self._failures))
        return int(bool(self._failures))

    def _save(self) -> None:
        print(end="", flush=True)
        if self._path:
            content = self._setting | {"peak_flops": self._peak, "rows": self._rows}
            content |= {"checks": self._checks, "failures": self._failures}
            unfinished = self._path.with_name(f"{self._path.name}.unfinished")
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_text(json.dumps(content, indent=1))
            unfinished.replace(self._path)


def ratio(ours: dict[str, Any], peer: dict[str, Any]) -> dict[str, float]:
    """How many times faster we are: by the medians, and for the extreme pairs of samples."""
    own, other = (np.array(side["seconds"]) / side["items"] for side in (ours, peer))
    return {
        "median": float(np.median(other) / np.median(own)),
        "low": float(other.min() / own.max()),
        "high": float(other.max() / own.min()),
    }


def share_in_common(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """Of both sides' detections (box in [0, 1], score, label), those that the other has too."""
    common = total = 0
    for a, b in zip(ours, theirs, strict=True):
        gaps = np.abs(a[:, None] - b)
        same = (gaps[..., :4] < _BOX_TOLERANCE).all(axis=-1) & (gaps[..., 5] == 0)
        same &= gaps[..., 4] < _SCORE_TOLERANCE * b[:, 4]
        common += int(same.any(axis=0).sum() + same.any(axis=1).sum())
        total += len(a) + len(b)
    return common / max(total, 1)
