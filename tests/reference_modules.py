"""The nine networks of fixtures/limits.json, as PyTorch modules whose parameters are all standard normal."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from networks import fixture

KNOWN = fixture("limits.json")
IMAGES = (np.array(KNOWN["pixels"], np.float32) - 120) / 60


class Layers(nn.Module):
    """Each call of `conv` in `forward` has weights of its own, which are drawn in the first pass."""

    def __init__(self, body, width=32):
        super().__init__()
        self.body, self.width, self.weights = body, width, nn.ParameterList()
        self(torch.tensor(IMAGES))

    def forward(self, x):
        self.used = 0
        features = self.body(self, x).flatten(1)
        return F.linear(features, self.normal(10, self.width) / math.sqrt(self.width))

    def normal(self, *shape):
        if self.used == len(self.weights):
            self.weights.append(torch.randn(shape))
        self.used += 1
        return self.weights[self.used - 1]

    def conv(self, x, size, stride=1, variance=2, groups=1):
        weight = self.normal(self.width, x.shape[1] // groups, size, size)
        scaled = weight * math.sqrt(variance / math.prod(weight.shape[1:]))
        return F.conv2d(x, scaled, None, stride, int(size == 3), 1, groups)

    def depthwise(self, x):
        return self.conv(x, 3, groups=self.width)


def bn(x):
    return F.batch_norm(x, None, None, training=True)


def ln(x):
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], eps=1e-6).permute(0, 3, 1, 2)


def gap(x):
    return x.mean((2, 3), keepdim=True)


def resnet(m, x):
    x = F.max_pool2d(bn(m.conv(x, 3)).relu(), 3, 2, 1)
    x = F.relu(x + bn(m.conv(bn(m.conv(x, 3)).relu(), 3)))
    return gap(F.relu(bn(m.conv(x, 1, 2)) + bn(m.conv(bn(m.conv(x, 3, 2)).relu(), 3))))


def postact(m, x):
    x = m.conv(x, 3, 2).relu()
    for _ in range(2):
        x = F.relu(x + m.conv(m.conv(x, 3).relu(), 3))
    return gap(x)


def vgg(m, x):
    for _ in range(3):
        x = F.max_pool2d(m.conv(x, 3).relu(), 2)
    return m.conv(x, 1).relu()


def batchnorm(m, x):
    return gap(bn(m.conv(bn(m.conv(x, 3, 2)).relu(), 3)).relu())


def depthwise(m, x):
    return gap(m.conv(m.depthwise(m.conv(x, 3, 2).relu()).relu(), 1).relu())


def mobilenet(m, x):
    x = bn(m.conv(F.relu6(bn(m.conv(x, 3, 2))), 1))
    x = x + bn(m.conv(F.relu6(bn(m.depthwise(F.relu6(bn(m.conv(x, 1)))))), 1))
    return gap(F.relu6(bn(m.conv(x, 1))))


def convnext(m, x):
    x = ln(m.conv(x, 2, 2))
    for _ in range(2):
        x = x + m.conv(F.gelu(m.conv(ln(m.depthwise(x)), 1)), 1)
    return ln(gap(x))


def gates(m, x):
    x = m.conv(ln(m.conv(x, 3, 2).relu()), 1).relu()
    x = x * ((1 + torch.erf(m.conv(m.conv(gap(x), 1).relu(), 1))) / 2)
    return gap(m.conv(x, 1) * F.gelu(m.conv(x, 1)))


def vit(m, x):
    def heads(y, variance):
        return m.conv(y, 1, variance=variance).reshape(len(y), -1, 16, 16).mT

    x = m.conv(x, 2, 2, variance=1) + math.sqrt(0.1) * m.normal(m.width, 4, 4)
    for _ in range(2):
        y = ln(x)
        attended = F.scaled_dot_product_attention(heads(y, 0.5), heads(y, 0.5), heads(y, 1))
        x = x + m.conv(attended.mT.reshape(x.shape), 1, variance=1)
        x = x + m.conv(F.gelu(m.conv(ln(x), 1, variance=1)), 1, variance=1)
    return gap(ln(x))


BODIES = {body.__name__: body for body in (resnet, postact, vgg, batchnorm, depthwise, mobilenet, convnext, gates, vit)}
