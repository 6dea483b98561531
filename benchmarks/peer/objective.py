"""The paper's targets and loss, vectorised over the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.peer.network import split

SIZE, BOXES, CLASSES = 7, 2, 20


def encode(boxes: Tensor, labels: Tensor) -> Tensor:
    """(N, 7, 7, 30) from padded boxes (N, K, 4) and labels (N, K). A cell keeps its first."""
    count, most = labels.shape
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 * SIZE
    homes = centres.floor().clamp(0, SIZE - 1)
    cells = (homes[..., 1] * SIZE + homes[..., 0]).long()
    places = torch.where(labels >= 0, torch.arange(most), most)
    first = torch.full((count, SIZE * SIZE), most).scatter_reduce(1, cells, places, "amin")
    held, first = (first < most)[..., None], first.clamp(max=most - 1)
    objects = torch.cat([centres - homes, boxes[..., 2:] - boxes[..., :2]], -1)
    box = torch.cat([objects.gather(1, first[..., None].expand(-1, -1, 4)), held], -1)
    classes = labels.gather(1, first)[..., None] == torch.arange(CLASSES)
    return (torch.cat([*[box] * BOXES, classes], -1) * held).unflatten(1, (SIZE, SIZE))


def loss(predictions: tuple[Tensor, Tensor, Tensor, Tensor], targets: Tensor) -> Tensor:
    centres, sizes, confidences, classes = predictions
    true_centres, true_sizes, present, true_classes = split(targets, BOXES)
    with torch.no_grad():
        gaps, sides = (centres - true_centres) / SIZE, sizes.abs()
        overlap = torch.minimum((sides + true_sizes) / 2 - gaps.abs(), sides.minimum(true_sizes))
        shared = overlap.clamp(min=0).prod(-1)
        iou = shared / (sides.prod(-1) + true_sizes.prod(-1) - shared).clamp(min=1e-12)
        distance = (gaps.square() + (sides - true_sizes).square()).sum(-1)
        responsible = F.one_hot(torch.where(iou > 0, -iou, distance).argmin(-1), BOXES) * present
    roots = sizes * sizes.abs().clamp(min=1e-6).rsqrt()
    box_error = ((centres - true_centres).square() + (roots - true_sizes.sqrt()).square()).sum(-1)
    per_box = responsible * (5 * box_error + (confidences - iou).square())
    per_box = per_box + 0.5 * (1 - responsible) * confidences.square()
    per_cell = present[..., 0] * (classes - true_classes).square().sum(-1)
    return (per_box.sum() + per_cell.sum()) / len(targets)
