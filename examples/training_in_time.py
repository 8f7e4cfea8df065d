"""Trains real PyTorch networks on digits by small steps, beside the curves that their infinite limit predicts."""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import widelimit as wl
from widelimit.support.plotting import BLUE, ORANGE, save

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--width", type=int, default=512)
parser.add_argument("--images", type=int, default=100, help="to train on; as many again are the test set")
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--networks", type=int, default=5)
arguments = parser.parse_args()


def make_module():
    width = arguments.width
    module = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))
    for layer in module[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return module


digits = load_digits()
chosen = np.random.default_rng(0).permutation(len(digits.data))[: 2 * arguments.images]
x, x_test = np.split((digits.data[chosen] - digits.data.mean(0)) / digits.data.std(), 2)
y, y_test = np.split(np.eye(10)[digits.target[chosen]] - 0.1, 2)

torch.manual_seed(0)
net = wl.from_torch(make_module(), (64,)).net
learning_rate = wl.GradientFlow(net, x, y).largest_learning_rate / 20
flow = wl.GradientFlow(net, x, y, learning_rate=learning_rate)
steps = np.unique(np.geomspace(1, arguments.steps, 25).round().astype(int))


def loss_of(module, images, targets):
    return nn.functional.mse_loss(module(torch.tensor(images).float()), torch.tensor(targets).float()) / 2


def trained_losses():
    """On the training set and on the test set, after each of the steps."""
    module = make_module()
    optimiser = torch.optim.SGD(module.parameters(), learning_rate)
    losses = []
    for step in range(1, arguments.steps + 1):
        optimiser.zero_grad()
        loss_of(module, x, y).backward()
        optimiser.step()
        if step in steps:
            losses.append([loss_of(module, x, y).item(), loss_of(module, x_test, y_test).item()])
    return np.transpose(losses)


measured = np.array([trained_losses() for _ in range(arguments.networks)])
predicted = flow.learning_curves(steps, x_test, y_test)
figure = flow.learning_curves(np.geomspace(1, arguments.steps, 200), x_test, y_test).plot()
(axes,) = figure.axes
for name, losses, colour in zip(("train", "test"), measured.swapaxes(0, 1), (BLUE, ORANGE)):
    axes.plot(np.tile(steps, len(losses)), losses.ravel(), ".", color=colour, markersize=4, label=f"{name}, PyTorch")
    ratios = losses.mean(0) / getattr(predicted, name)
    early = ratios[predicted.train > predicted.train[0] / 20]  # until the training loss has fallen to a twentieth
    print(f"{name}, measured / predicted: {early.min():.2f} to {early.max():.2f} early, and {ratios[-1]:.2f} at last")
axes.set_title(f"Networks of width {arguments.width} on digits, and their limit", loc="left", fontsize=11)
axes.legend(frameon=False, fontsize=9)
save(figure, "training_in_time.png")
