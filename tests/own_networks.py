"""Networks as users write them, for `--model tests/own_networks.py:FUNCTION`."""

import torch
from torch import nn


class Grouped(nn.Module):
    """Its classifier is defined first, and it flattens with `view`, which channels-last tensors refuse."""

    def __init__(self, n_classes):
        super().__init__()
        self.head = nn.Linear(8 * 2 * 2, n_classes)
        self.stem = nn.Sequential(nn.Conv3d(3, 4, 3, 1, 1), nn.BatchNorm3d(4), nn.ReLU(), nn.MaxPool3d(2))
        self.grouped = nn.Conv3d(4, 8, 3, padding=1, groups=2)
        self.norm = nn.BatchNorm3d(8, momentum=None)
        self.dilated = nn.Conv3d(8, 8, 3, padding=2, dilation=2)
        self.dropout = nn.Dropout(0.3)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = nn.functional.gelu(self.norm(self.grouped(self.stem(x / 60))))
        x = nn.functional.avg_pool3d(self.dilated(x), (4, 5, 6))
        return self.head(self.dropout(x.view(x.size(0), -1)))


class Attention(nn.Module):
    def __init__(self, n_classes):
        super().__init__()
        self.patches = nn.Conv3d(3, 16, (2, 10, 12), (2, 10, 12))
        self.places = nn.Parameter(torch.randn(16, 16) / 10)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, 0.2, batch_first=True)
        self.head = nn.Linear(16, n_classes)

    def forward(self, x):
        tokens = self.patches(x / 60).flatten(2).transpose(1, 2) + self.places
        return self.head(self.encoder(tokens).mean(1))


def plain(n_classes):
    """Torch7 has every one of these layers."""
    features = nn.Conv3d(3, 4, 3, 1, 1), nn.BatchNorm3d(4), nn.ReLU(), nn.MaxPool3d(4)
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(4 * 2 * 5 * 6, n_classes))


def without_dropout(n_classes):
    network = Grouped(n_classes)
    network.dropout.p = 0
    return network


def noisy(clips):
    """A transform that draws from torch's generator."""
    return clips + 20 * torch.randn_like(clips)
