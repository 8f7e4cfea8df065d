"""A small CNN with batch normalisation, trained with flips and shifts for a given time."""

import time

import numpy as np
import torch
from torch import nn

BATCH = 64
SHIFT = 4
PEAK_RATE = 0.1
WARM_SHARE = 0.15  # of the time, in which the learning rate rises; it then falls to 0


def network(channels: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (32, 64, 128):
        for _ in range(2):
            layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def augmented(images: torch.Tensor) -> torch.Tensor:
    height, width = images.shape[2:]
    padded = nn.functional.pad(images, (SHIFT,) * 4, mode="reflect")
    corners = torch.randint(2 * SHIFT + 1, (len(images), 2)).tolist()
    crops = torch.stack(
        [each[:, top : top + height, left : left + width] for each, (top, left) in zip(padded, corners)]
    )
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops, crops.flip(-1))


def cnn_accuracy(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, seconds: float) -> float:
    """Labels count from 0. The test averages over an image and its flip."""
    torch.manual_seed(0)
    images, tested = (torch.tensor((each - x.mean()) / x.std(), dtype=torch.float32) for each in (x, x_test))
    labels = torch.tensor(y, dtype=torch.long)
    model = network(x.shape[1], int(y.max()) + 1).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), PEAK_RATE, momentum=0.9, nesterov=True, weight_decay=2e-3)
    start = time.perf_counter()
    while (share := (time.perf_counter() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = PEAK_RATE * min(share / WARM_SHARE, (1 - share) / (1 - WARM_SHARE))
        batch = torch.randperm(len(images))[:BATCH]
        outputs = model(augmented(images[batch]).contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        nn.functional.cross_entropy(outputs, labels[batch], label_smoothing=0.1).backward()
        optimiser.step()
    model.eval()
    with torch.no_grad():
        scores = torch.cat([model(part) + model(part.flip(-1)) for part in tested.split(256)])
    return float(np.mean(scores.argmax(1).numpy() == y_test))
