"""A tanh LeNet and a small residual network with GELU, for MNIST's images of (1, 28, 28)."""

from torch import Tensor, nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels))
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x + self.second(F.gelu(self.first(x))))


def lenet() -> nn.Sequential:
    features = [nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)]
    features += [nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten()]
    dense = [nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)]
    return nn.Sequential(*features, *dense)


def residual() -> nn.Sequential:
    def stage(before: int, after: int) -> list[nn.Module]:
        halving = nn.Conv2d(before, after, 3, stride=2, padding=1)
        return [halving, nn.BatchNorm2d(after), nn.GELU(), Block(after)]

    end = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *end)


ARCHITECTURES = {"LeNet": lenet, "residual": residual}
