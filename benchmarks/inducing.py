"""What inducing points cost in accuracy, and their peak memory on 100,000 images of 8x8 (Linux).

python benchmarks/inducing.py
"""

import resource
import time

import numpy as np
from sklearn.datasets import load_digits

import widelimit as wl


def main() -> None:
    digits = load_digits()
    rng = np.random.default_rng(0)
    order = rng.permutation(len(digits.target))
    x = digits.images[order, None] / 16
    y = digits.target[order]
    for inducing in (None, 300):
        model = wl.GPClassifier(wl.preset("digits"), inducing=inducing).fit(x[:900], y[:900])
        probabilities = model.predict_proba(x[900:])
        accuracy = np.mean(probabilities.argmax(1) == y[900:])
        print(f"900 digits, inducing={inducing}: accuracy {accuracy:.4f}, confidence {probabilities.max(1).mean():.4f}")

    rows = rng.integers(900, size=100_000)
    noisy = x[rows] + 0.1 * rng.standard_normal((len(rows), 1, 8, 8))
    start = time.perf_counter()
    model = wl.GPClassifier(wl.preset("digits").with_readout(wl.Triangular(2)), inducing=1000).fit(noisy, y[rows])
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    accuracy = model.score(x[900:], y[900:])
    print(f"100,000 noisy copies, inducing=1000: {seconds:.0f} s, {peak:.2f} GB, accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
