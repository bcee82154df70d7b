"""A model with no rule of its own on a stack."""

from torch import Tensor, nn


class RowsByGRU(nn.Module):
    """Reads an image one row after another."""

    def __init__(self, shape: tuple[int, ...], num_classes: int) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(shape[2], 64, batch_first=True), nn.Linear(64, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.gru(images.flatten(1, 2))[0][:, -1])
