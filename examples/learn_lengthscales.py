"""Learn a filter's and a readout's lengthscale, and the noise, by maximising the marginal likelihood."""

import argparse

import torch
from sklearn.datasets import load_digits

import widelimit as wl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=60)
parser.add_argument("--steps", type=int, default=25)
arguments = parser.parse_args()

digits, n = load_digits(), arguments.images
x = torch.tensor(digits.images[:n, None] / 16)
targets = torch.eye(10, dtype=torch.float64)[digits.target[:n]] - 0.1
net = wl.Network(
    wl.Conv(3, weight_var=2.0, bias_var=0.01, correlation=wl.Exponential(1.0)),
    wl.ReLU(),
    wl.Dense(correlation=wl.Matern(1.0)),
)

logs = torch.tensor([0.0, 0.0, -4.0], dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.Adam([logs], lr=0.15)
for step in range(arguments.steps):
    filters, readout, noise = logs.exp()
    gram = wl.kernel(net, x, params={"layers[0].lengthscale": filters, "layers[2].lengthscale": readout})
    gram = gram / gram.diagonal().mean() + noise * torch.eye(n)
    output_scale = (targets * torch.linalg.solve(gram, targets)).mean()
    likelihood = (
        torch.distributions.MultivariateNormal(0 * targets[:, 0], output_scale * gram).log_prob(targets.T).sum()
    )
    print(
        f"step {step}: log likelihood {likelihood:.2f}, filters {filters:.2f}, readout {readout:.2f}, noise {noise:.1e}"
    )
    optimiser.zero_grad()
    (-likelihood).backward()
    optimiser.step()
