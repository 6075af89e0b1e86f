"""Average an epoch's losses. The sums stay on the device until an interval of steps ends."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

type Means = tuple[dict[str, float], dict[str, float]]  # of the losses, and of the logged values


class LossMeter:
    def __init__(self) -> None:
        self.gradient_norms: list[float] = []  # one for each interval
        self._interval_sums = [defaultdict[str, Tensor | float](float) for _ in range(2)]
        self._epoch_sums = [defaultdict[str, float](float) for _ in range(2)]
        self._interval_steps = 0
        self._epoch_steps = 0

    def add_losses(
        self,
        losses: Mapping[str, Tensor | float],
        logged_values: Mapping[str, Tensor | float],
        step_count: int = 1,
    ) -> None:
        """Add values that are sums over `step_count` steps."""
        for sums, values in zip(self._interval_sums, (losses, logged_values), strict=True):
            for name, value in values.items():
                sums[name] += value
        self._interval_steps += step_count

    def flush_interval(self) -> Means:
        """Return the means since the last call. This synchronizes with the device."""
        losses: dict[str, float] = {}
        logged_values: dict[str, float] = {}
        parts = self._interval_sums, self._epoch_sums, (losses, logged_values)
        for interval_sums, epoch_sums, means in zip(*parts, strict=True):
            for name, value in interval_sums.items():
                epoch_sums[name] += (total := float(value))
                means[name] = total / self._interval_steps
            interval_sums.clear()
        self._epoch_steps += self._interval_steps
        self._interval_steps = 0
        return losses, logged_values

    def compute_epoch_means(self) -> Means:
        self.flush_interval()
        losses, logged_values = (
            {name: total / self._epoch_steps for name, total in sums.items()}
            for sums in self._epoch_sums
        )
        return losses, logged_values
