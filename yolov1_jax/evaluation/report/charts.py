"""The training curves. Charts that hold class names are HTML, where the browser finds the font."""

import base64
import io
from collections.abc import Sequence

_LOSSES = ("loss", "centre", "size", "object", "no_object", "classes")
_MOST_POINTS = 1000


def training_charts(history: Sequence[dict]) -> dict[str, str]:
    """The loss and mAP curves that the log has values for, as data URIs by title."""
    charts = {"Loss and its terms": _LOSSES, "Validation mAP": ("map",)}
    return {
        title: _chart(history, keys)
        for title, keys in charts.items()
        if any(keys[0] in row for row in history)
    }


def _chart(history: Sequence[dict], keys: Sequence[str]) -> str:
    # Slow to import, and a report without a training log has no use for it.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for key in keys:
        if not (points := [(row["step"], row[key]) for row in history if key in row]):
            continue
        points = points[:: -(len(points) // _MOST_POINTS + 1)]  # from the end, to keep the last
        axes.plot(
            *zip(*points, strict=True),
            label=key.replace("_", " "),
            marker="." if len(points) < 30 else "",
            **({"color": "#1c2430", "linewidth": 2} if key == keys[0] else {"linewidth": 1}),
        )
    if len(keys) > 1:
        axes.set_yscale("log")
        figure.legend(loc="outside right center", frameon=False)
    else:
        axes.set_ylim(0, 1.02)
    axes.set_xlabel("step")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
