"""The scale of a chart's axis, and the labels of its ticks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_PRECISIONS = range(3, 18)  # in significant digits; the last distinguishes all doubles
_MAX_LABEL_ERROR = 0.02  # as a fraction of the axis


class Axis(NamedTuple):
    low: float
    high: float
    is_logarithmic: bool = False

    def normalize(self, values: Any) -> NDArray[np.float64]:
        """Map `low` to 0 and `high` to 1. If they are equal, all values map to the center."""
        low, high = self._transform(self.low), self._transform(self.high)
        if low == high:
            return np.full(np.shape(values), 0.5)
        with np.errstate(over="ignore"):
            return np.asarray((self._transform(values) - low) / (high - low))

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the value and the label of both ends and the center, with enough digits to tell them apart."""
        center = self.low / 2 + self.high / 2
        if self.is_logarithmic:
            center = np.sqrt(self.low) * np.sqrt(self.high)
        ticks = np.unique([self.low, np.clip(center, self.low, self.high), self.high])
        if len(ticks) == 1:
            return [(self.low, f"{self.low:.6g}")]
        for precision in _PRECISIONS:
            labels = [f"{tick:.{precision}g}" for tick in ticks]
            errors = abs(self.normalize(np.array(labels, float)) - self.normalize(ticks))
            if len(set(labels)) == len(labels) and errors.max() <= _MAX_LABEL_ERROR:
                break
        return list(zip(ticks.tolist(), labels, strict=True))

    def _transform(self, values: Any) -> Any:
        if self.is_logarithmic:
            return np.log10(np.where(values > 0, values, self.low))  # zero is drawn at the lower end
        return values / 2  # so that no difference overflows
