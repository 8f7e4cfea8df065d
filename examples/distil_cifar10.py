"""Distil CIFAR-10 into ten images, one for each class, by gradient descent through the kernel of `myrtle5`.

The method is Nguyen, Chen and Lee's, from "Dataset Meta-Learning from Kernel Ridge-Regression".
"""

import argparse
import time

import torch
from matplotlib.figure import Figure

import widelimit as wl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="labelled images; the last fifth is held out")
parser.add_argument("--limit", type=int, default=2560, help="how many of them to use")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--figure", default="distilled_cifar10.png")
arguments = parser.parse_args()

data = wl.load_images(arguments.data, limit=arguments.limit)
training = 4 * len(data.images) // 5
x = torch.tensor(wl.ZCA().fit(data.images[:training]).transform(data.images), dtype=torch.float32)
classes, y = torch.tensor(data.labels).unique(return_inverse=True)
targets = torch.eye(len(classes), dtype=torch.float64) - 1 / len(classes)
net = wl.preset("myrtle5")
real = x[[y.tolist().index(label) for label in range(len(classes))]]  # the first of each class
support = real.clone().requires_grad_()


def predict(images: torch.Tensor) -> torch.Tensor:
    gram = wl.kernel(net, support).double()
    ridge = 1e-5 * gram.diagonal().mean() * torch.eye(len(gram))
    return wl.kernel(net, images, support).double() @ torch.linalg.solve(gram + ridge, targets)


def report(when: str) -> None:
    print(f"{when}: held-out accuracy {(predict(x[training:]).argmax(1) == y[training:]).double().mean():.3f}")


report("real images")
torch.manual_seed(0)
optimiser = torch.optim.Adam([support], lr=0.15 * x.std().item())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, arguments.steps)
start = time.perf_counter()
for _ in range(arguments.steps):
    batch = torch.randint(training, (64,))
    optimiser.zero_grad()
    (predict(x[batch]) - targets[y[batch]]).square().mean().backward()
    optimiser.step()
    schedule.step()
report(f"distilled images, after {time.perf_counter() - start:.0f} s")

figure = Figure((10, 2.2), layout="constrained")
for row, images, title in zip(figure.subplots(2, len(classes)), (real, support.detach()), ("real", "distilled")):
    row[0].set_ylabel(title)
    for axes, image in zip(row, images):
        axes.imshow((0.5 + (image - image.mean()) / (5 * image.std())).clamp(0, 1).permute(1, 2, 0).numpy())
        axes.set(xticks=[], yticks=[])
figure.savefig(arguments.figure)
