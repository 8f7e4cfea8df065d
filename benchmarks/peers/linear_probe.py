"""Logistic regression on the last features of a ResNet-50 that was trained on ImageNet. It needs `transformers`."""

import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODEL = "microsoft/resnet-50"
LEAST_SIDE = 128  # to which smaller pictures are enlarged
MEANS = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
DEVIATIONS = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


@torch.no_grad()
def features(network: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    parts = []
    for batch in torch.tensor(x, dtype=torch.float32).split(32):
        enlarged = torch.nn.functional.interpolate(batch, max(x.shape[-1], LEAST_SIDE), mode="bicubic")
        parts.append(network((enlarged - MEANS) / DEVIATIONS).pooler_output.flatten(1))
    return torch.cat(parts).numpy()


def probe_accuracy(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray) -> float:
    """Of square pictures with values from 0 to 1."""
    sys.modules["kernels"] = None  # or it would take the benchmark of that name for its own optional package
    from transformers import AutoModel

    network = AutoModel.from_pretrained(MODEL, use_kernels=False).eval()
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500)).fit(features(network, x), y)
    return float(probe.score(features(network, x_test), y_test))
