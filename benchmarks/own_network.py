"""A 3D CNN as people write their first one: layers as attributes, functional activations, and `view`."""

from torch import nn
from torch.nn import functional


class Network(nn.Module):
    def __init__(self, n_classes):
        super().__init__()
        widths = (3, 32, 64, 128, 256)
        self.convs = nn.ModuleList(nn.Conv3d(a, b, 3, padding=1) for a, b in zip(widths, widths[1:]))
        self.norms = nn.ModuleList(nn.BatchNorm3d(width) for width in widths[1:])
        self.fc = nn.Linear(widths[-1], n_classes)

    def forward(self, x):
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms)):
            x = functional.max_pool3d(functional.relu(norm(conv(x))), 2 if i else (1, 2, 2))
        x = functional.adaptive_avg_pool3d(x, 1)
        return self.fc(x.view(x.size(0), -1))
