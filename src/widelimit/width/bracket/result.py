"""A bracket as users get it."""

from dataclasses import dataclass

# The confidence limits, by the letters that `lower_method` and `upper_method` hold.
LIMIT_NAMES = {
    "E": "eigenvector witness",
    "Q": "quadratic witness",
    "A": "mean Bures distance",
    "F": "mixture flow",
    "H": "heat flow",
}


@dataclass(frozen=True, repr=False)
class WassersteinGap:
    """A bracket on the Wasserstein-2 distance between the outputs of a finite network and of its limit.

    Printing it says what is proved, what holds with approximate confidence, and what is heuristic.

    Attributes:
        lower: The lower confidence limit.
        upper: The upper confidence limit.
        estimate: From the leading order in 1 / width, which is a heuristic.
        scale: The root-mean-square norm of the output.
        confidence: About the probability that the distance lies between the limits.
        draws: How many finite networks were drawn.
        advice: None, unless the tail is heavy, the limits lie far apart, the estimate is not trusted, or a
            shared offset makes up most of the scale.
        heavy_tailed: Whether the draws could not be trusted for a mean, so that `upper` is a wider limit that needs
            none.
        trusted: Whether the estimate can be trusted. The limits hold either way.
        estimate_error: Its standard error.
        eta: The effective number of outputs over the width. The estimate is trusted up to 1.
        lower_method: What gave `lower`: "E" for the eigenvector witness, or "Q" for the quadratic witness. None where
            nothing had to be drawn.
        upper_method: Likewise: "A" for the mean Bures distance, "F" for the mixture flow, or "H" for the heat flow.
        centred: Whether the outputs' mean over the images was taken away.
        offset_share: The share of the variance that all images have in common.
        against_limit: False for a module with no limit, which is measured against the Gaussian with its own covariance.
        no_limit: For such a module, why it has none.
        readout: "gaussian" if a module's last layer was redrawn from the normal law with the same variance.
    """

    lower: float
    upper: float
    estimate: float
    scale: float
    confidence: float
    draws: int
    advice: str | None = None
    heavy_tailed: bool = False
    trusted: bool = True
    estimate_error: float = 0.0
    eta: float = 0.0
    lower_method: str | None = None
    upper_method: str | None = None
    centred: bool = False
    offset_share: float = 0.0
    against_limit: bool = True
    no_limit: str | None = None
    readout: str | None = None

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={getattr(self, name):.4g}" for name in ("lower", "upper", "estimate", "scale"))
        readout = f", readout={self.readout!r}" if self.readout else ""
        return f"WassersteinGap({numbers}, trusted={self.trusted}, advice={self.advice!r}{readout})"

    def __str__(self) -> str:
        outputs = "the centred outputs" if self.centred else "the outputs"
        reference = "their limit" if self.against_limit else "the Gaussian with their own covariance"
        lines = [
            f"Wasserstein-2 distance of {outputs} from {reference}, whose scale (root mean square) is {self.scale:.3g}"
        ]
        if not self.draws:
            return f"{lines[0]}\n  proved: it is 0, as they are Gaussian at every width"
        lower, upper = (LIMIT_NAMES.get(each or "") for each in (self.lower_method, self.upper_method))
        shares = (
            f", or {self.lower / self.scale:.2%} to {self.upper / self.scale:.2%} of the scale" if self.scale else ""
        )
        lines += [
            f"  approximate {100 * self.confidence:g}% confidence: {self.lower:.3g} to {self.upper:.3g}{shares}",
            f"    from proved inequalities, averaged over {self.draws:,} draws",
            f"    (lower limit by the {lower}, upper limit by the {upper})",
            f"  heuristic estimate: {self.estimate:.3g} +- {self.estimate_error:.2g}, "
            f"{'trusted' if self.trusted else 'not trusted'}",
        ]
        if self.readout:
            lines.append("  the last layer was redrawn as Gaussian, with the same variance")
        if self.no_limit:
            lines.append(f"  there is no limit to measure from: {self.no_limit}")
        return "\n".join(lines + ([f"  advice: {self.advice}"] if self.advice else []))
