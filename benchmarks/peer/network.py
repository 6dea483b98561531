"""The networks as PyTorch modules, built around this project's weights. They need no JAX."""

from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from yolov1_jax.models.network import Architecture


class Layers:
    """Makes layers that hold the weights under a prefix, such as "backbone/"."""

    def __init__(self, weights: dict[str, np.ndarray], prefix: str = "") -> None:
        self._weights, self._prefix = weights, prefix

    def under(self, name: str) -> "Layers":
        return Layers(self._weights, f"{self._prefix}{name}/")

    def has(self, name: str) -> bool:
        return f"params/{self._prefix}{name}" in self._weights

    def get(self, name: str, collection: str = "params") -> Tensor:
        return torch.tensor(self._weights[f"{collection}/{self._prefix}{name}"])

    def linear(self, *names: str, scale: str = "") -> nn.Module:
        """Several names make one wide layer. A layer scale is folded in."""
        factor = self.get(scale) if scale else 1
        kernel, bias = (
            torch.cat([self.get(f"{name}/{kind}") for name in names], -1).mul_(factor)
            for kind in ("kernel", "bias")
        )
        return _holding(nn.Linear(*kernel.shape, device="meta"), kernel.T.contiguous(), bias)

    def conv(self, name: str, stride: int = 1, dilation: int = 1) -> nn.Module:
        kernel = self.get(f"{name}/kernel").permute(3, 2, 0, 1)
        kernel = kernel.clone(memory_format=torch.channels_last)
        outputs, inputs, side, _ = kernel.shape
        padding, has_bias = side // 2 * dilation, self.has(f"{name}/bias")
        groups = outputs if inputs == 1 else 1
        conv = nn.Conv2d(
            inputs * groups,
            outputs,
            side,
            stride,
            padding,
            dilation,
            groups,
            has_bias,
            device="meta",
        )
        if has_bias:
            return _holding(conv, kernel, self.get(f"{name}/bias"))
        norm = self._scaled(nn.BatchNorm2d(outputs), f"{name}/norm")
        norm.running_mean = self.get(f"{name}/norm/mean", "batch_stats")
        norm.running_var = self.get(f"{name}/norm/var", "batch_stats")
        return nn.Sequential(_holding(conv, kernel, None), norm)

    def layer_norm(self, name: str) -> nn.Module:
        return self._scaled(nn.LayerNorm(len(self.get(f"{name}/scale")), eps=1e-6), name)

    def _scaled(self, norm: nn.Module, name: str) -> nn.Module:
        return _holding(norm, self.get(f"{name}/scale"), self.get(f"{name}/bias"))


def _holding(layer: nn.Module, weight: Tensor, bias: Tensor | None) -> nn.Module:
    layer.weight = nn.Parameter(weight)
    if bias is not None:
        layer.bias = nn.Parameter(bias)
    return layer


def _space_to_depth(x: Tensor, block: int) -> Tensor:
    batch, side = len(x), x.shape[1] // block
    return x.reshape(batch, side, block, side, -1).transpose(2, 3).reshape(batch, side, side, -1)


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


class Stages(nn.ModuleList):
    def forward(self, x: Tensor) -> list[Tensor]:
        x, maps = _channels_first(x), []
        for stage in self:
            x = stage(x)
            maps.append(_channels_last(x))
        return maps


def darknet(layers: Layers, architecture: "Architecture") -> nn.Module:
    stack = []
    for index, layer in enumerate(architecture.spec.build.args[0]):
        pool = [nn.MaxPool2d(2)] if layer.pool else []
        stack += [layers.conv(f"conv{index}", layer.stride), *pool, nn.LeakyReLU(0.1, inplace=True)]
    return Stages([nn.Sequential(*stack)])


class BasicBlock(nn.Module):
    def __init__(self, layers: Layers, stride: int) -> None:
        super().__init__()
        self.first, self.second = layers.conv("conv1", stride), layers.conv("conv2")
        self.skip = layers.conv("downsample", stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()


def resnet(layers: Layers, architecture: "Architecture") -> nn.Module:
    stages = [nn.Sequential(layers.conv("conv1", 2), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))]
    for stage, depth in enumerate(architecture.spec.build.args[0]):
        blocks = (
            BasicBlock(layers.under(f"layer{stage + 1}_{index}"), 2 if stage and not index else 1)
            for index in range(depth)
        )
        stages.append(nn.Sequential(*blocks))
    return Stages(stages)


class TransformerBlock(nn.Module):
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.qkv = nn.Sequential(layers.layer_norm("norm1"), layers.linear("query", "key", "value"))
        self.output = layers.linear("output", scale="gamma1/scale")
        self.mlp = nn.Sequential(
            layers.layer_norm("norm2"),
            layers.linear("mlp/fc1"),
            nn.GELU(),
            layers.linear("mlp/fc2", scale="gamma2/scale"),
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class DinoV2(nn.Module):
    """For prediction: the positions are resized once, and the layer scales are folded."""

    def __init__(self, layers: Layers, architecture: "Architecture") -> None:
        super().__init__()
        self.side = architecture.image_size // 14
        self.patches, self.norm = layers.linear("patches"), layers.layer_norm("norm")
        self.blocks = nn.ModuleList(TransformerBlock(layers.under(f"block{i}")) for i in range(12))
        self.outputs = (5, 7, 9, 11)[-architecture.stages :]
        positions = _channels_first(layers.get("positions")[None])
        positions = F.interpolate(positions, self.side, mode="bicubic")
        self.register_buffer("positions", _channels_last(positions).flatten(1, 2).contiguous())
        self.register_buffer("class_token", layers.get("class_token"))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.patches(_space_to_depth(x, 14)).flatten(1, 2) + self.positions
        x, maps = torch.cat([x, self.class_token.expand(len(x), 1, -1)], 1), []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in self.outputs:
                maps.append(self.norm(x[:, :-1]).unflatten(1, (self.side, self.side)))
        return maps


class Refine(nn.Module):
    def __init__(self, layers: Layers, index: int) -> None:
        super().__init__()
        name = f"block{index}"
        self.norm, self.mix = layers.layer_norm(f"{name}_norm"), layers.linear(f"{name}_mix")
        self.conv = layers.conv(f"{name}_conv", dilation=index % 3 + 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(F.gelu(_channels_last(self.conv(_channels_first(self.norm(x))))))


class OntoGrid(nn.Module):
    def __init__(self, layers: Layers, architecture: "Architecture") -> None:
        super().__init__()
        self.block = max(round(architecture.map_shapes[0][0] / architecture.grid.size), 1)
        self.side = self.block * architecture.grid.size
        stages, depth = range(architecture.stages), range(architecture.head.depth)
        self.laterals = nn.ModuleList(layers.linear(f"lateral{index}") for index in stages)
        self.rest = nn.Sequential(
            layers.linear("join"), *(Refine(layers, i) for i in depth), layers.layer_norm("norm")
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        total = None
        for lateral, x in zip(self.laterals, maps[::-1], strict=False):
            x = lateral(F.layer_norm(x, x.shape[-1:]))
            if x.shape[1] != self.side:
                shrinks, wide = x.shape[1] > self.side, _channels_first(x).float()
                resized = F.interpolate(wide, self.side, mode="bilinear", antialias=shrinks)
                x = _channels_last(resized).to(x.dtype)
            total = x if total is None else total + x
        return self.rest(_space_to_depth(F.gelu(total), self.block))


class Network(nn.Module):
    """(N, H, W, 3) pixels from 0 to 255 in; the grid's centres, sizes, confidences, classes out."""

    def __init__(self, architecture: "Architecture", weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        spec, head, grid = architecture.spec, architecture.head, architecture.grid
        if grid.class_per_box or not architecture.prior or spec.family == "convnext":
            raise NotImplementedError(f"the peer has no {architecture}")
        self.image_size, self.shape, self.boxes = architecture.image_size, grid.shape, grid.boxes
        self.sizes, self.scores = architecture.sizes, architecture.scores
        self.register_buffer("mean", 255 * torch.tensor(spec.mean))
        self.register_buffer("gain", 1 / (255 * torch.tensor(spec.std)))
        build = {"darknet": darknet, "resnet": resnet, "dinov2": DinoV2}[spec.family]
        self.backbone = build(Layers(weights, "backbone/"), architecture)
        layers = Layers(weights, "head/")
        self.onto_grid = OntoGrid(layers, architecture) if head.width else None
        self.projection = layers.linear("projection") if head.kind != "dense" else None
        self.dense = None
        if head.kind != "conv":

            def activated(name: str) -> list[nn.Module]:
                present = layers.has(f"{name}/kernel")
                return [layers.linear(name), nn.LeakyReLU(0.1)] if present else []

            self.dense = nn.Sequential(
                *activated("squeeze"),
                nn.Flatten(),
                *activated("hidden"),
                nn.Dropout(head.dropout),
                layers.linear("output"),
            )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        maps = self.backbone((pixels.to(self.mean.dtype) - self.mean) * self.gain)
        x = maps[-1] if self.onto_grid is None else self.onto_grid(maps)
        raw = 0 if self.projection is None else self.projection(x).float()
        if self.dense is not None:
            raw = raw + self.dense(x).float().unflatten(1, self.shape)
        centres, sizes, confidences, classes = split(raw, self.boxes)
        if self.sizes == "logit":
            sizes = (sizes - 1.5).sigmoid()
        else:
            degree = {"none": 1, "square": 2, "cube": 3}[self.sizes]
            sizes = sizes + 0.25 ** (1 / degree)
            sizes = sizes * sizes.abs() ** (degree - 1)
        if self.scores == "logit":
            confidences, classes = (confidences - 4).sigmoid(), classes.softmax(-1)
        return centres + 0.5, sizes, confidences, classes


def split(grid: Tensor, boxes: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    per_box = grid[..., : 5 * boxes].unflatten(-1, (boxes, 5))
    return per_box[..., :2], per_box[..., 2:4], per_box[..., 4], grid[..., 5 * boxes :]
