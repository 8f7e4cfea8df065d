"""What one draw of a random layer takes. The model is fixed, and never timed, so a seed always gives one result."""

from typing import NamedTuple

from widelimit.model.steps import Convolve, mixes_offsets
from widelimit.width.finite.widths import Channels

# Rough seconds on one core.
NORMAL = 1.2e-8  # for one normal draw
PRODUCT = 5e-11  # for one multiply-add inside BLAS
MOVE = 2e-9  # for one array element moved


class DrawCost(NamedTuple):
    seconds: float
    values: int  # that are held at once


class LayerCosts:
    """The covariance of the output comes from the features (R^T times each patch), or from the input's moments."""

    def __init__(self, step: Convolve, images: int, channels: Channels) -> None:
        self._step = step
        self._channels = channels
        self._offsets = step.window.offsets
        self._rank = self._offsets if step.prior.independent else step.prior.root.shape[1]
        self._rows_in = images * step.window.inputs
        self._rows_out = images * step.positions

    def cheaper_method(self) -> str:
        return "weights" if self._by_weights().seconds <= self._by_chain().seconds else "chain"

    def prefers_features(self) -> bool:
        from_features = self._covariance_from_features().seconds
        return self._step.window.covers_input or from_features <= self._covariance_from_moments().seconds

    def draw(self, method: str) -> DrawCost:
        cost = self._by_weights() if method == "weights" else self._by_chain()
        output = self._rows_out * self._channels.outputs
        return DrawCost(cost.seconds + 3 * MOVE * output, cost.values + 3 * output)

    def covariance(self) -> DrawCost:
        cost = self._covariance_from_features() if self.prefers_features() else self._covariance_from_moments()
        return DrawCost(cost.seconds, cost.values + self._rows_in * self._channels.inputs + 3 * self._rows_out**2)

    def _by_weights(self) -> DrawCost:
        features = self._features()
        weights = self._rank * self._channels.inputs * self._channels.outputs
        sets = self._step.positions if self._step.local else 1
        seconds = features.seconds + weights * (sets * NORMAL + self._rows_out * PRODUCT)
        return DrawCost(seconds, self._rows_in * self._channels.inputs + features.values + sets * weights)

    def _by_chain(self) -> DrawCost:
        covariance = self.covariance()
        factoring = self._rows_out**3 * 4 * PRODUCT
        drawing = self._rows_out * self._channels.outputs * (NORMAL + self._rows_out * PRODUCT)
        return DrawCost(covariance.seconds + factoring + drawing, covariance.values)

    def _features(self) -> DrawCost:
        patch_values = self._rows_out * self._offsets * self._channels.inputs
        seconds_each = 2 * MOVE
        if mixes_offsets(self._step):
            seconds_each += self._rank * PRODUCT
        return DrawCost(patch_values * seconds_each, 2 * patch_values)

    def _covariance_from_features(self) -> DrawCost:
        features = self._features()
        products = self._rows_out**2 * self._rank * self._channels.inputs
        return DrawCost(features.seconds + products * PRODUCT, features.values)

    def _covariance_from_moments(self) -> DrawCost:
        moments = self._rows_in**2 * (self._channels.inputs * PRODUCT + 2 * MOVE)
        gathered = self._rows_out * self._rows_in
        seconds_per_offset = 3 * MOVE
        if mixes_offsets(self._step):
            gathered *= self._offsets
            seconds_per_offset = 6 * MOVE + self._offsets * PRODUCT
        transport = self._offsets * self._rows_out**2 * seconds_per_offset
        return DrawCost(moments + transport, 3 * self._rows_in**2 + 3 * gathered)
