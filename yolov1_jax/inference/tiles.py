"""One image's detections, from those of its overlapping windows."""

from collections.abc import Iterator, Sequence

import numpy as np

_MARGIN = 0.02  # a box that ends within this share of a window from its inner edge is cut
_SAME_OBJECT_IOU = 0.5
_OUTWARDS = np.array([-1, -1, 1, 1])


def merge_windows(windows: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """(N, 6) by falling score: each object's box in the image's pixels, its score and its label.

    Args:
      windows: (W, 4) in pixels: those of `tile_windows`, and then the whole image.
      found: for each window, its rows in fractions of that window.
    """
    # What is small in a tile is tiny in the whole image, whose guesses at it would only add noise.
    sides = (found[-1][:, 2:4] - found[-1][:, :2]) * windows[-1, 2:]
    found = [*found[:-1], found[-1][sides.max(axis=1) > windows[0].max() / 2]]
    owners = np.repeat(np.arange(len(windows)), [len(rows) for rows in found])
    fractions, scores, labels = np.split(np.concatenate(found), [4, 5], axis=1)
    scores, labels, own = scores[:, 0], labels[:, 0], windows[owners]
    boxes = np.tile(own[:, :2], 2) + fractions * np.tile(own[:, 2:] - own[:, :2], 2)
    cut = (np.abs(fractions - [0, 0, 1, 1]) < _MARGIN) & (own != windows[-1])

    pairs = np.concatenate(list(_matches(windows, owners, boxes, labels)))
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
    best = combined(np.maximum, scores)
    rows = np.column_stack([np.where(seen > 0, mean, furthest), best, labels[first]])
    return rows[np.argsort(-best, kind="stable")].astype(np.float32)


def _matches(
    windows: np.ndarray, owners: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> Iterator[np.ndarray]:
    """(P, 2): boxes of one class that agree within the part of the image that both windows see."""
    rows = np.split(np.arange(len(owners)), np.searchsorted(owners, np.arange(1, len(windows))))
    for index, window in enumerate(windows[1:], 1):
        shared = _intersection(window, windows[:index])
        theirs = np.concatenate([rows[other] for other in np.flatnonzero(_area(shared))])
        theirs = theirs[_area(_intersection(boxes[theirs], window)) > 0]
        a, b = np.nonzero(labels[rows[index], None] == labels[theirs])
        pairs = np.column_stack([rows[index][a], theirs[b]])
        parts = _intersection(boxes[pairs], shared[owners[theirs[b]], None])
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
