"""One image's detections, from those of its overlapping windows."""

from collections.abc import Iterator, Sequence

import numpy as np

_MARGIN = 0.02  # a box that ends within this share of a window from its inner edge is cut
_SAME_OBJECT_IOU = 0.4
_CUT_PENALTY = 0.5  # on the score of a box whose other part no window has found
_OUTWARDS = np.array([-1, -1, 1, 1])


def merge_windows(windows: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """(N, 6) by falling score: each object's box in the image's pixels, its score and its label.

    Args:
      windows: (W, 4) in pixels. The last is the whole image.
      found: for each window, its rows in fractions of that window.
    """
    owners = np.repeat(np.arange(len(windows)), [len(rows) for rows in found])
    fractions, scores, labels = np.split(np.concatenate(found), [4, 5], axis=1)
    scores, labels, own = scores[:, 0], labels[:, 0], windows[owners]
    boxes = np.tile(own[:, :2], 2) + fractions * np.tile(own[:, 2:] - own[:, :2], 2)
    cut = (np.abs(fractions - [0, 0, 1, 1]) < _MARGIN) & (own != windows[-1])

    pairs = np.concatenate([np.zeros((0, 2), int), *_matches(windows, owners, boxes, labels)])
    objects = _group(pairs[np.argsort(-scores[pairs].prod(axis=1), kind="stable")], owners)
    _, first, members = np.unique(objects, return_index=True, return_inverse=True)

    def combined(operation: np.ufunc, values: np.ndarray, start: float = 0) -> np.ndarray:
        result = np.full((len(first), *values.shape[1:]), start, float)
        operation.at(result, members, values)
        return result

    # Each side is the mean of the views that see it, or else lies as far out as any view reaches.
    weights = ~cut * (scores * _area(boxes))[:, None]
    seen = combined(np.add, weights)
    mean = combined(np.add, weights * boxes) / np.where(seen > 0, seen, 1)
    furthest = combined(np.maximum, boxes * _OUTWARDS, -np.inf) * _OUTWARDS
    best = combined(np.maximum, scores) * np.where(seen.all(axis=1), 1, _CUT_PENALTY)
    rows = np.column_stack([np.where(seen > 0, mean, furthest), best, labels[first]])
    return rows[np.argsort(-best, kind="stable")].astype(np.float32)


def _matches(
    windows: np.ndarray, owners: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> Iterator[np.ndarray]:
    """(P, 2): boxes of one class that agree within the part of the image that both windows see."""
    rows = np.split(np.arange(len(owners)), np.searchsorted(owners, np.arange(1, len(windows))))
    for index, window in enumerate(windows):
        shared = _intersection(window, windows[:index])
        for other in np.flatnonzero(_area(shared)):
            ours, theirs = (
                own[_area(_intersection(boxes[own], shared[other])) > 0]
                for own in (rows[index], rows[other])
            )
            a, b = np.nonzero(labels[ours, None] == labels[theirs])
            pairs = np.column_stack([ours[a], theirs[b]])
            parts = _intersection(boxes[pairs], shared[other])
            common = _area(_intersection(parts[:, 0], parts[:, 1]))
            yield pairs[common > _SAME_OBJECT_IOU * (_area(parts).sum(axis=1) - common)]


def _group(pairs: np.ndarray, owners: np.ndarray) -> list[int]:
    """Each box's object. Pairs join in turn, unless one window would then see an object twice."""
    objects = list(range(len(owners)))
    views = [{window: row} for row, window in enumerate(owners.tolist())]
    for a, b in pairs.tolist():
        ours, theirs = views[objects[a]], views[objects[b]]
        if ours.keys().isdisjoint(theirs):
            ours |= theirs
            for row in theirs.values():
                objects[row] = objects[a]
    return objects


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(a * _OUTWARDS, b * _OUTWARDS) * _OUTWARDS


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)
