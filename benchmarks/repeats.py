"""Whether the classifier's confidence stays honest when training images are repeated: repeats.py CIFAR_10

500 distinct images train it, and the next 1,000 test it.
"""

import sys

import numpy as np

import widelimit as wl

from timing import report

NETWORKS = {
    "one hidden layer": wl.Network(
        wl.Dense(weight_var=2, bias_var=0.1), wl.ReLU(), wl.Dense(weight_var=2, bias_var=0.1)
    ),
    "two convolutions": wl.preset("digits").with_readout(wl.Independent()),
}
rng = np.random.default_rng(0)
COUNTS = {
    "once": 1,
    "twice": 2,
    "1 to 4 times": rng.integers(1, 5, 500),
    "1 + Poisson(0.3) times": 1 + rng.poisson(0.3, 500),
}

data = wl.load_images(sys.argv[1], limit=1500)
x, y = data.images, data.labels
for name, net in NETWORKS.items():
    for how_often, counts in COUNTS.items():
        rows = np.arange(500).repeat(counts)
        model = wl.GPClassifier(net).fit(x[rows], y[rows])
        confidence, accuracy = model.predict_proba(x[500:]).max(1).mean(), model.score(x[500:], y[500:])
        claim = f"{name}, each {how_often}: confidence {confidence:.3f}, accuracy {accuracy:.3f}"
        report(claim, abs(confidence - accuracy), at_most=0.07)
