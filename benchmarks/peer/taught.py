"""The training step of `voc_fast`. Its batch comes augmented and encoded, at no cost."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import recipes
from benchmarks.peer.network import Layers
from benchmarks.peer.setup import placement, warmed_up
from benchmarks.work import Job, Row, Work
from yolov1_jax import encode_targets
from yolov1_jax.config import Config
from yolov1_jax.models import mobilenet
from yolov1_jax.models.network import Architecture
from yolov1_jax.weights.model import fold_batch_norm


def _activated(conv: nn.Module) -> nn.Module:
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class Bottleneck(nn.Sequential):
    def __init__(self, layers: Layers, stride: int = 1) -> None:
        first, middle = (layers.has(f"{name}/kernel") for name in ("dw_start", "dw_mid"))
        super().__init__(
            *([layers.conv("dw_start")] if first else []),
            _activated(layers.conv("pw_exp")),
            *([_activated(layers.conv("dw_mid", stride))] if middle else []),
            layers.conv("pw_proj"),
        )
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x if self.stride == 1 else super().forward(x)


class Student(nn.Module):
    def __init__(self, config: Config, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        backbone, head = Layers(weights, "backbone/"), Layers(weights, "head/")
        strides = {"stem": 2, "stage0_0": 2, "stage0_1": 1, "stage1_0": 2, "stage1_1": 1}
        self.stem = nn.Sequential(*(_activated(backbone.conv(*each)) for each in strides.items()))
        self.stem.requires_grad_(False)
        self.fine, self.coarse = (
            nn.Sequential(
                *(
                    Bottleneck(backbone.under(f"stage{s}_{i}"), b.stride)
                    for i, b in enumerate(blocks)
                )
            )
            for s, blocks in enumerate(mobilenet.STAGES, 2)
        )
        self.coarse.extend([_activated(backbone.conv("stage4_0")), head.conv("lateral0")])
        self.lateral = head.conv("lateral1")
        blocks = (Bottleneck(head.under(f"block{index}")) for index in range(config.head.depth))
        self.head = nn.Sequential(*blocks, _activated(head.conv("widen")))
        self.output = head.linear("projection")
        self.imitation = nn.Parameter(Layers(weights).get("teacher/kernel"))
        spec = Architecture.of(config).spec
        self.mean, self.gain = 255 * torch.tensor(spec.mean), 1 / (255 * torch.tensor(spec.std))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(self.stem(((images - self.mean) * self.gain).permute(0, 3, 1, 2)))
        joined = self.lateral(fine) + F.interpolate(self.coarse(fine), scale_factor=2)
        cells = self.head(joined).permute(0, 2, 3, 1)
        return self.output(cells).float(), (cells @ self.imitation).float()


def detection_loss(raw: Tensor, targets: Tensor, config: Config) -> Tensor:
    centres, sizes = (raw[..., :2] + 0.5) / config.grid.size, (raw[..., 2:4] - 1.5).sigmoid()
    true_centres, true_sizes = targets[..., :2] / config.grid.size, targets[..., 2:4]
    gap, reach = (centres - true_centres).abs(), (sizes + true_sizes) / 2
    shared = (reach - gap).minimum(sizes.minimum(true_sizes)).clamp(min=0).prod(-1)
    hull = (reach + gap).maximum(sizes.maximum(true_sizes))
    union = sizes.prod(-1) + true_sizes.prod(-1) - shared
    iou, present, weights = shared / union, targets[..., 4], config.loss
    confidence = F.binary_cross_entropy_with_logits(raw[..., 4] - 4, iou.detach(), reduction="none")
    of_object = (
        weights.centre * gap.square().sum(-1) / hull.square().sum(-1)
        + weights.size * (2 - iou - union / hull.prod(-1))
        + weights.object * confidence
        - weights.classes * (targets[..., 5:] * raw[..., 5:].log_softmax(-1)).sum(-1)
    )
    return (present * of_object + (1 - present) * weights.no_object * confidence).sum() / len(raw)


def step(job: Job) -> Work:
    config, (trained, frozen, _), batch = recipes.taught(job)
    student, dtype = Student(config, fold_batch_norm(frozen) | trained), placement(job)[1]
    images, side = torch.tensor(batch.image), config.grid.size
    targets = torch.tensor(np.asarray(encode_targets(batch.boxes, batch.labels, config.grid)))
    wanted = torch.tensor(batch.features[:, :side, :side], dtype=torch.float32) - 128

    # PyTorch's Muon takes only matrices, so it is given views of the 1×1 kernels.
    parameters = [p for p in student.parameters() if p.requires_grad]
    kernels = [
        p for p in parameters if p.ndim > 1 and p.shape[1] > 1 and p is not student.output.weight
    ]
    matrices = [p.detach().view(len(p), -1) for p in kernels]
    others = [p for p in parameters if not any(p is kernel for kernel in kernels)]
    rate = config.optimizer.learning_rate / 10
    optimizers = [
        torch.optim.Muon(matrices, rate, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, fused=True),
    ]
    tracked = [p.detach() for p in parameters]
    average = [p.clone() for p in tracked]

    def losses(images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16):
            raw, features = student(images)
        distance = 1 - F.cosine_similarity(features, wanted, dim=-1).mean()
        return detection_loss(raw, targets, config), config.teacher.weight * distance

    def first_use(losses_of: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Callable[[], None]:
        def steps() -> None:
            for _ in range(recipes.CHECKED_STEPS):
                sum(losses_of(images)).backward()
                nn.utils.clip_grad_norm_(parameters, config.optimizer.clip_norm, foreach=True)
                for matrix, kernel in zip(matrices, kernels, strict=True):
                    matrix.grad = kernel.grad.reshape(matrix.shape)
                for optimizer in optimizers:
                    optimizer.step()
                student.zero_grad()
                torch._foreach_lerp_(average, tracked, 1 - config.optimizer.average_decay)

        steps()
        return steps

    first_loss = losses(images)[0].item()
    ways = warmed_up(job, losses, first_use)
    for way in ways.values():
        job.settle(way)
    row = Row(ways, recipes.CHECKED_STEPS * config.batch_size, turns=7)
    return Work({"step": row}, numbers=[first_loss])
