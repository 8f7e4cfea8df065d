"""Well-known architectures, written as people write them. Each takes the width `w` of its first stage."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

CLASSES = 10


class Forward(nn.Module):
    """Named layers, and a function of this module and the input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def conv(inputs, outputs, size=3, stride=1, **options):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, **options)


def conv_bn(inputs, outputs, size=3, stride=1, groups=1):
    return nn.Sequential(conv(inputs, outputs, size, stride, groups=groups, bias=False), nn.BatchNorm2d(outputs))


def pooled_head(inputs):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES)


def residual(*layers):
    return Forward(lambda m, x: x + m.body(x), body=nn.Sequential(*layers))


def he(module):
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return module


def lenet(w=6):
    return nn.Sequential(
        *(nn.Conv2d(3, w, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(w, 2 * w, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(2 * w, 4 * w), nn.ReLU(), nn.Linear(4 * w, 3 * w), nn.ReLU()),
        nn.Linear(3 * w, CLASSES),
    )


def alexnet(w=64):
    relu = partial(nn.ReLU, inplace=True)
    return nn.Sequential(
        *(conv(3, w, 5), relu(), nn.MaxPool2d(3, 2), conv(w, 2 * w, 5), relu(), nn.MaxPool2d(3, 2)),
        *(conv(2 * w, 3 * w), relu(), conv(3 * w, 2 * w), relu(), conv(2 * w, 2 * w), relu(), nn.MaxPool2d(3, 2)),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(8 * w, 4 * w), relu(), nn.Dropout()),
        *(nn.Linear(4 * w, 4 * w), relu(), nn.Linear(4 * w, CLASSES)),
    )


def vgg11(w=64):
    layers, inputs = [], 3
    for stage in ([w], [2 * w], [4 * w] * 2, [4 * w] * 2, [4 * w] * 2):
        for outputs in stage:
            layers += [conv(inputs, outputs, bias=False), nn.ReLU(inplace=True)]
            inputs = outputs
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return he(nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs, CLASSES)))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = conv_bn(inputs, outputs, stride=stride), conv_bn(outputs, outputs)
        self.shortcut = conv_bn(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.second(F.relu(self.first(x), inplace=True))
        out += self.shortcut(x)
        return F.relu(out)


def resnet(w, stages, depth, stem):
    blocks = []
    for stage in range(stages):
        blocks.append(BasicBlock(w << max(stage - 1, 0), w << stage, stride=2 if stage else 1))
        blocks += [BasicBlock(w << stage, w << stage, 1) for _ in range(depth - 1)]
    return he(nn.Sequential(*stem, *blocks, *pooled_head(w << stages - 1)))


def resnet18(w=64):
    return resnet(w, 4, 2, [conv_bn(3, w, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)])


def cifar_resnet18(w=64):
    return resnet(w, 4, 2, [conv_bn(3, w), nn.ReLU(inplace=True)])


def resnet20(w=16):
    return resnet(w, 3, 3, [conv_bn(3, w), nn.ReLU()])


def wide_resnet(w=32):
    def block(inputs, outputs, stride):
        first = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), conv(inputs, outputs, 3, stride), nn.Dropout(0.3))
        second = nn.Sequential(nn.BatchNorm2d(outputs), nn.ReLU(), conv(outputs, outputs))
        shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()
        return Forward(lambda m, x: m.second(m.first(x)) + m.shortcut(x), first=first, second=second, shortcut=shortcut)

    blocks = block(w, w, 1), block(w, 2 * w, 2), block(2 * w, 4 * w, 2)
    return nn.Sequential(conv(3, w), *blocks, nn.BatchNorm2d(4 * w), nn.ReLU(), *pooled_head(4 * w))


def mobilenet(w=16):
    def inverted(inputs, outputs, stride):
        expanded = conv_bn(inputs, 3 * inputs, 1), nn.ReLU6(), conv_bn(3 * inputs, 3 * inputs, 3, stride, 3 * inputs)
        layers = *expanded, nn.ReLU6(), conv_bn(3 * inputs, outputs, 1)
        return residual(*layers) if inputs == outputs else nn.Sequential(*layers)

    blocks = inverted(w, w, 1), inverted(w, 2 * w, 2), inverted(2 * w, 2 * w, 1)
    return nn.Sequential(
        conv_bn(3, w, 3, 2), nn.ReLU6(), *blocks, conv_bn(2 * w, 4 * w, 1), nn.ReLU6(), *pooled_head(4 * w)
    )


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, w, scale):
        super().__init__()
        self.spread = conv(w, w, 7, groups=w)
        self.mix = nn.Sequential(nn.LayerNorm(w, eps=1e-6), nn.Linear(w, 4 * w), nn.GELU(), nn.Linear(4 * w, w))
        self.scale = nn.Parameter(torch.full((w,), scale))

    def forward(self, x):
        return x + (self.scale * self.mix(self.spread(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


def convnext(w=96, scale=1.0):
    module = nn.Sequential(
        *(nn.Conv2d(3, w, 4, 4), ChannelNorm(w), ConvNeXtBlock(w, scale), ChannelNorm(w), nn.Conv2d(w, 2 * w, 2, 2)),
        *(ConvNeXtBlock(2 * w, scale), nn.AdaptiveAvgPool2d(1), ChannelNorm(2 * w), nn.Flatten()),
        nn.Linear(2 * w, CLASSES),
    )
    nn.init.kaiming_normal_(module[0].weight)
    nn.init.zeros_(module[0].bias)
    return module


def convmixer(w=256):
    def activated(layer):
        return layer, nn.GELU(), nn.BatchNorm2d(w)

    blocks = (
        (residual(*activated(nn.Conv2d(w, w, 5, groups=w, padding="same"))), *activated(conv(w, w, 1)))
        for _ in range(2)
    )
    return nn.Sequential(
        *activated(nn.Conv2d(3, w, 2, 2)), *(each for block in blocks for each in block), *pooled_head(w)
    )


def squeeze_excitation(w=64):
    def gated(m, x):
        return x * m.gate(m.squeeze(x).view(len(x), -1)).view(len(x), -1, 1, 1).expand_as(x)

    def gate():
        layers = nn.Linear(w, w // 2), nn.ReLU(), nn.Linear(w // 2, w), nn.Sigmoid()
        return Forward(gated, squeeze=nn.AdaptiveAvgPool2d(1), gate=nn.Sequential(*layers))

    blocks = ((residual(conv_bn(w, w), nn.ReLU(), conv_bn(w, w), gate()), nn.ReLU()) for _ in range(2))
    return nn.Sequential(conv_bn(3, w, 3, 2), nn.ReLU(), *(each for block in blocks for each in block), *pooled_head(w))


def unet(w=64):
    def double(inputs, outputs):
        return nn.Sequential(conv_bn(inputs, outputs), nn.ReLU(), conv_bn(outputs, outputs), nn.ReLU())

    def forward(m, x):
        top = m.top(x)
        middle = m.middle(F.max_pool2d(top, 2))
        bottom = F.interpolate(m.bottom(F.max_pool2d(middle, 2)), scale_factor=2, mode="bilinear", align_corners=True)
        rising = m.up(m.rising(torch.cat([middle, bottom], dim=1)))
        return m.head(m.last(torch.cat([top, rising], dim=1)))

    down = {"top": double(3, w), "middle": double(w, 2 * w), "bottom": double(2 * w, 2 * w)}
    up = {"rising": double(4 * w, 2 * w), "up": nn.ConvTranspose2d(2 * w, w, 2, 2), "last": double(2 * w, w)}
    return Forward(forward, **down, **up, head=nn.Conv2d(w, 2, 1))


def mlp(inputs, hidden):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, inputs))


def mlp_mixer(w=128):
    def forward(m, x):
        x = m.patches(x).flatten(2).transpose(1, 2)
        x = x + m.tokens(m.norm(x).transpose(1, 2)).transpose(1, 2)
        return m.head(m.channels(x).mean(1))

    blocks = {"norm": nn.LayerNorm(w), "tokens": mlp(16, w), "channels": residual(nn.LayerNorm(w), mlp(w, 2 * w))}
    return Forward(forward, patches=nn.Conv2d(3, w, 4, 4), **blocks, head=nn.Linear(w, CLASSES))


def vit(w=64):
    def forward(m, x):
        x = m.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(len(x), -1, -1), x], dim=1) + m.places
        return m.head(m.norm(m.blocks(x))[:, 0])

    block = partial(nn.TransformerEncoderLayer, w, w // 8, 2 * w, 0.1, "gelu", batch_first=True, norm_first=True)
    embeddings = {"token": nn.Parameter(torch.zeros(1, 1, w)), "places": nn.Parameter(torch.randn(1, 17, w))}
    ending = {"norm": nn.LayerNorm(w), "head": nn.Linear(w, CLASSES)}
    return Forward(
        forward, patches=nn.Conv2d(3, w, 4, 4), **embeddings, blocks=nn.Sequential(block(), block()), **ending
    )


def lstm(w=64):
    layers = {"cells": nn.LSTM(5, w, batch_first=True), "head": nn.Linear(w, CLASSES)}
    return Forward(lambda m, x: m.head(m.cells(x)[0][:, -1]), **layers)


def graph_network(w=64):
    """Graph convolutions on a ring of six nodes, each item being the features of all the nodes."""

    def forward(m, x):
        x = F.dropout(F.relu(m.adjacency @ m.first(x)), 0.2, m.training)
        return m.head(F.relu(m.adjacency @ m.second(x)).mean(1))

    module = Forward(forward, first=nn.Linear(5, w), second=nn.Linear(w, w), head=nn.Linear(w, CLASSES))
    module.register_buffer("adjacency", sum(torch.eye(6).roll(shift, 0) for shift in (-1, 0, 1)) / 3)
    return module


# By their names in the manual: the function, and the shape of one input.
ARCHITECTURES = {
    "LeNet with max pooling": (lenet, (3, 16, 16)),
    "AlexNet": (alexnet, (3, 16, 16)),
    "VGG-11": (vgg11, (3, 16, 16)),
    "ResNet-18": (resnet18, (3, 40, 40)),
    "ResNet-20": (resnet20, (3, 8, 8)),
    "Wide residual network": (wide_resnet, (3, 8, 8)),
    "MobileNet": (mobilenet, (3, 12, 12)),
    "ConvNeXt": (convnext, (3, 16, 16)),
    "ConvMixer": (convmixer, (3, 8, 8)),
    "Squeeze-and-excitation ResNet": (squeeze_excitation, (3, 8, 8)),
    "U-Net": (unet, (3, 8, 8)),
    "MLP-Mixer": (mlp_mixer, (3, 16, 16)),
    "Vision transformer": (vit, (3, 16, 16)),
    "LSTM": (lstm, (6, 5)),
    "Graph network": (graph_network, (6, 5)),
}
