"""Distil handwritten digits into ten images, one for each class, by gradient descent through the kernel."""

import argparse

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import widelimit as wl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150)
parser.add_argument("--figure", default="distilled.png")
arguments = parser.parse_args()

digits = load_digits()
x, y = torch.tensor(digits.images[:, None] / 16), torch.tensor(digits.target)
targets = torch.eye(10, dtype=torch.float64) - 0.1
net = wl.preset("digits").with_readout(wl.Independent())
support = x[:10].clone().requires_grad_()  # the first ten are 0 to 9


def predict(images: torch.Tensor) -> torch.Tensor:
    return wl.kernel(net, images, support) @ torch.linalg.solve(wl.kernel(net, support) + 1e-5 * torch.eye(10), targets)


def report(when: str) -> None:
    print(f"{when}: held-out accuracy {(predict(x[1200:]).argmax(1) == y[1200:]).double().mean():.3f}")


report("ten real digits")
torch.manual_seed(0)
optimiser = torch.optim.Adam([support], lr=0.03)
for _ in range(arguments.steps):
    batch = torch.randint(1200, (128,))
    optimiser.zero_grad()
    (predict(x[batch]) - targets[y[batch]]).square().mean().backward()
    optimiser.step()
report("ten distilled digits")

figure = Figure((10, 1.1), layout="constrained")
for axes, image in zip(figure.subplots(1, 10), support.detach().numpy()):
    axes.imshow(image[0], cmap="gray_r")
    axes.axis("off")
figure.savefig(arguments.figure)
