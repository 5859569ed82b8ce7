"""drsjax's model in PyTorch, layer for layer, for 32x32 colour images."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            *_normed(inputs, outputs, 3, stride), nn.ReLU(True), *_normed(outputs, outputs, 3, 1)
        )
        self.skip = nn.Sequential(*(_normed(inputs, outputs, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.skip(x)).relu_()


class _Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _normed(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.GroupNorm(32, outputs, 1e-6)]


def _conv(inputs: int, outputs: int, size: int, stride: int, padding: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, padding), nn.ReLU(True)]


def _dense(*widths: int) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(True))]


def _encoder(name: str) -> tuple[list[nn.Module], int]:
    """The layers, and the width of their output."""
    if name == "mlp":
        return [_Flatten(), *_dense(3072, 1024, 512)], 512
    if name == "paper_cnn":
        layers = [*_conv(3, 8, 3, 1, 1), *_conv(8, 16, 3, 2, 1)]
        return [*layers, _Flatten(), *_dense(4096, 128, 64)], 64
    if name == "small_cnn":
        layers = [*_conv(3, 32, 3, 2, 1), *_conv(32, 64, 3, 2, 1), *_conv(64, 64, 3, 2, 1)]
        return [*layers, _Flatten(), *_dense(1024, 256)], 256
    if name == "alexnet":
        shapes = (3, 64, 4), (64, 128, 3), (128, 256, 2)
        layers = [layer for shape in shapes for layer in (*_conv(*shape, 1, 0), nn.MaxPool2d(2))]
        return [*layers, _Flatten(), *_dense(1024, 2048, 2048)], 2048
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    blocks = map(_Block, widths, widths[1:], strict=False)
    stem = *_normed(3, 64, 3, 1), nn.ReLU(True)
    return [*stem, *blocks, nn.AdaptiveAvgPool2d(1), _Flatten()], 512


class Network(nn.Module):
    """The encoder, the sampled 32-d latent and the 512-512 decoder, without a head."""

    def __init__(self, encoder: str) -> None:
        super().__init__()
        layers, width = _encoder(encoder)
        self.encoder, self.decoder = nn.Sequential(*layers), nn.Sequential(*_dense(32, 512, 512))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.mean, self.log_std = nn.Linear(width, 32), nn.Linear(width, 32)
        nn.init.kaiming_normal_(self.mean.weight, nonlinearity="linear")
        nn.init.zeros_(self.mean.bias)
        nn.init.zeros_(self.log_std.weight)
        nn.init.constant_(self.log_std.bias, -1.0)

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        z = self.mean(features)
        if self.training:
            z = z + self.log_std(features).exp() * torch.randn_like(z)
        return self.decoder(z)


class MultiHead(nn.Module):
    """`Network` on channels-last images, under the head of `task`."""

    def __init__(self, encoder: str, num_tasks: int, head_size: int) -> None:
        super().__init__()
        self.network, self.task = Network(encoder), 0
        self.heads = nn.Parameter(torch.zeros(num_tasks, 513, head_size))

    def forward(self, images: Tensor) -> Tensor:
        head = self.heads[self.task]
        return self.network(images.permute(0, 3, 1, 2)) @ head[:-1] + head[-1]
