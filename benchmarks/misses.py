"""How often the bracket misses a distance that is known exactly: one hidden layer of width 64, 100 seeds."""

import widelimit as wl

FAMILIES = {
    "identity": (wl.Network(wl.Dense(), wl.Identity(), wl.Dense()), 0.00926402920701),
    "relu": (wl.Network(wl.Dense(), wl.ReLU(), wl.Dense(weight_var=2)), 0.0222696042138),
}

for name, (net, exact) in FAMILIES.items():
    gaps = [wl.wasserstein_gap(net, [[1.0]], width=64, seed=seed) for seed in range(100)]
    high, low = sum(gap.lower > exact for gap in gaps), sum(gap.upper < exact for gap in gaps)
    print(f"{name}: the lower limit was too high {high} times and the upper too low {low} times, of 100 at level 99%")
