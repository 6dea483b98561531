"""The tables and the plot."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.questions.measures import SIZES

Results = dict[str, list[dict[str, Any]]]  # for each dataset and variant, each seed's measures
_BOX_COUNTS = {f"B = {count}": f"voc/b{count}" for count in (1, 2, 3, 4)}
_ROOTS = {"Square root": "voc/b2", "Cube root": "voc/cube", "No root": "voc/no_root"}
_CLASSES = {
    f"{dataset.upper()}, classes per {unit}": f"{dataset}/{variant}"
    for dataset in ("voc", "bccd")
    for unit, variant in (("cell", "b2"), ("box", "per_box"))
}


def tables(results: Results) -> str:
    def means(rows: dict[str, str], columns: dict[str, str]) -> str:
        cells = [
            [label, *(_spread(_values(results, run, key)) for key in columns.values())]
            for label, run in rows.items()
        ]
        return _table(["", *columns], cells)

    pairs = [
        [
            str(seed),
            f"{run['overlap']:.2f}",
            f"{run['overlap_above_0.8']:.0%}",
            *(
                " / ".join(form.format(box[key]) for box in run["won"])
                for key, form in (("share", "{:.0%}"), ("area", "{:.1%}"), ("aspect", "{:.2f}"))
            ),
        ]
        for seed, run in enumerate(results["voc/b2"])
    ]
    recalls = {"Shared cell": "shared", "Own cell": "alone", "Shared, any score": "shared_any"}
    counts = [
        f"{name}: {run['shared_objects']} of {run['objects']} objects share a cell."
        for name, run in ((name, results[f"{name}/b2"][0]) for name in ("voc", "bccd"))
    ]
    return "\n\n".join(
        [
            means(_BOX_COUNTS, {"mAP": "map", "Recall, own cell": "alone"}),
            _table(
                ["Seed", "Median IoU", "IoU > 0.8", "Objects won", "Their area", "Their w/h"], pairs
            ),
            means(_CLASSES, recalls | {"mAP": "map"}),
            *counts,
            means(_ROOTS, {"All": "map"} | {size.capitalize(): size for size in SIZES}),
        ]
    )


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    (count, winners), (shared, roots) = figure.subplots(2, 2)
    for place, run in enumerate(_BOX_COUNTS.values()):
        count.plot([place] * len(results[run]), _values(results, run, "map"), "o", color="C0")
    count.set_xticks(range(len(_BOX_COUNTS)), _BOX_COUNTS)
    count.set(title="Boxes per cell (a dot for each seed)", ylabel="mAP on VOC")

    width, height, winner, _ = np.array(results["voc/b2"][0]["sample"]).T
    for box in (0, 1):
        winners.scatter(width[winner == box], height[winner == box], s=6, label=f"box {box + 1}")
    winners.set(title="The objects that each box wins (seed 0)", xlabel="width", ylabel="height")
    winners.legend(loc="lower right")

    for axes, runs, keys in (
        (shared, _CLASSES, {"shared cell": "shared", "own cell": "alone"}),
        (roots, _ROOTS, {size: size for size in SIZES}),
    ):
        step = 0.8 / len(runs)
        for index, (label, run) in enumerate(runs.items()):
            values = np.array([_values(results, run, key) for key in keys.values()])
            places = np.arange(len(keys)) - 0.4 + (index + 0.5) * step
            axes.bar(places, values.mean(1), step, yerr=values.std(1, ddof=1), label=label)
        axes.set_xticks(range(len(keys)), keys)
        axes.set_ylim(0, 100)
        axes.legend(loc="upper left")
    shared.set(title="Class probabilities per box", ylabel="recall at a score of 0.2")
    roots.set(title="The root in the size term", ylabel="mAP on VOC")
    figure.savefig(path, dpi=80)


def _values(results: Results, run: str, key: str) -> np.ndarray:
    return 100 * np.array([seed[key] for seed in results[run]])


def _spread(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
