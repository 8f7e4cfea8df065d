"""The proved bounds as users get them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerBound:
    """Theorem 2.1 for all channels of one random layer, with its constants. The first layer lacks the last five.

    Attributes:
        path: The layer's place in the network.
        spatial: The shape of its output.
        theorem: The bound on the distance of all its channels.
        c_patch: The most patches that overlap at one position.
        sigma_op: Sigma's largest eigenvalue.
        sigma_l11: The sum of the sizes of Sigma's entries.
        rho: The most by which the layer multiplies a squared norm.
        lipschitz: The constant of the activation before it.
        fourth_moment: T, the summed variances of phi(g_a) phi(g_b).
        lambda_plus: The least positive eigenvalue of the bias-free kernel K_0, or None if that is null.
        rank: That of K_0.
        c_ker: The theorem's C_ker.
    """

    path: str
    spatial: tuple[int, ...]
    theorem: float | None
    c_patch: int
    sigma_op: float
    sigma_l11: float
    rho: float
    lipschitz: float | None = None
    fourth_moment: float | None = None
    lambda_plus: float | None = None
    rank: int | None = None
    c_ker: float | None = None


@dataclass(frozen=True)
class WassersteinBound:
    """Upper bounds on W_p between the outputs of a finite network and of its limit.

    Attributes:
        theorem: Theorem 2.1 of Alesma's thesis.
        certified: A sharper proved bound: the least of `layerwise` and `entrywise`, or for a program the
            tied-weights bound.
        trivial: The cost of pairing the two outputs independently. A bound above it says nothing.
        layerwise: The bound that goes layer by layer.
        entrywise: The bound that goes entry by entry of the covariance.
        layers: A `LayerBound` for each random layer.
        reason: Why a bound is None.
    """

    theorem: float | None
    certified: float | None
    trivial: float
    layerwise: float | None = None
    entrywise: float | None = None
    layers: tuple[LayerBound, ...] = ()
    reason: str | None = None

    @property
    def vacuous(self) -> bool:
        """Whether even the certified bound is no better than the trivial one."""
        return self.certified is None or (self.certified >= self.trivial and self.certified > 0)

    def __repr__(self) -> str:
        numbers = {name: getattr(self, name) for name in ("theorem", "certified", "trivial")}
        fields = [f"{name}={value if value is None else format(value, '.4g')}" for name, value in numbers.items()]
        return f"WassersteinBound({', '.join(fields)}, vacuous={self.vacuous}, reason={self.reason!r})"

    def __str__(self) -> str:
        lines = [f"Upper bounds on the Wasserstein distance, of which the trivial one is {self.trivial:.3g}"]
        for name, value in (("certified", self.certified), ("Theorem 2.1", self.theorem)):
            if value is not None:
                lines.append(f"  proved: {value:.3g} ({name}{', vacuous' if value >= self.trivial > 0 else ''})")
        if self.reason:
            lines.append(f"  {'nothing is proved' if self.certified is None else 'no theorem'}: {self.reason}")
        return "\n".join(lines)
