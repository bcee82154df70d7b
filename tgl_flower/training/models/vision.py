"""Models for images, and the MLP, which also serves tables."""

from collections.abc import Sequence
from math import prod

from torch import Tensor, nn

from tgl_flower.errors import SettingError


def mlp(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """One hidden layer of 64."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(prod(shape), 64), nn.ReLU(), nn.Linear(64, num_classes)
    )


def lenet(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """LeNet-5 (LeCun et al., 1998), with ReLU and max-pooling."""
    channels, *sides = _at_least(12, shape, "lenet")
    return nn.Sequential(
        *_pooled(nn.Conv2d(channels, 6, 5, padding=2)),
        *_pooled(nn.Conv2d(6, 16, 5)),
        nn.Flatten(),
        nn.Linear(16 * prod((side // 2 - 4) // 2 for side in sides), 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, num_classes),
    )


def leaf_cnn(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """The CNN for FEMNIST in LEAF (Caldas et al., 2018)."""
    channels, *sides = _at_least(4, shape, "leaf_cnn")
    return nn.Sequential(
        *_pooled(nn.Conv2d(channels, 32, 5, padding=2)),
        *_pooled(nn.Conv2d(32, 64, 5, padding=2)),
        nn.Flatten(),
        nn.Linear(64 * prod(side // 4 for side in sides), 2048),
        nn.ReLU(),
        nn.Linear(2048, num_classes),
    )


def resnet20(shape: Sequence[int], num_classes: int, norm: str = "batch") -> nn.Sequential:
    """ResNet-20 (He et al., 2016), with a 1x1 convolution where a shortcut changes shape."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        _normalised(shape[0], 16, 3, 1, norm),
        nn.ReLU(inplace=True),
        *(_Block(widths[block], widths[block + 1], norm) for block in range(9)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, num_classes),
    )


def vgg11(shape: Sequence[int], num_classes: int) -> nn.Sequential:
    """VGG11 (Simonyan and Zisserman, 2015), with BatchNorm and a single linear layer."""
    channels, *sides = _at_least(32, shape, "vgg11")
    layers: list[nn.Module] = []
    for stage in ([64], [128], [256, 256], [512, 512], [512, 512]):
        for width in stage:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    features = channels * prod(side // 32 for side in sides)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, num_classes))


class _Block(nn.Module):
    def __init__(self, before: int, after: int, norm: str) -> None:
        super().__init__()
        stride = after // before
        self.first = _normalised(before, after, 3, stride, norm)
        self.second = _normalised(after, after, 3, 1, norm)
        self.shortcut = (
            nn.Identity() if stride == 1 else _normalised(before, after, 1, stride, norm)
        )
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        changed: Tensor = self.second(self.relu(self.first(x)))
        changed += self.shortcut(x)
        return self.relu.forward(changed)


def _normalised(before: int, after: int, kernel: int, stride: int, norm: str) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(after) if norm == "batch" else nn.GroupNorm(8, after),
    )


def _pooled(convolution: nn.Conv2d) -> list[nn.Module]:
    return [convolution, nn.ReLU(), nn.MaxPool2d(2)]


def _at_least(side: int, shape: Sequence[int], model: str) -> Sequence[int]:
    if min(shape[1:]) < side:
        raise SettingError(
            f"model={model} needs images of at least {side}x{side} pixels, and these are "
            f"{shape[1]}x{shape[2]}. Use model=mlp."
        )
    return shape
