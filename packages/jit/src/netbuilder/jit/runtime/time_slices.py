"""Chooses how long a region runs between pauses, and whether its smaller kernels run in parallel.

Whether those gain from threads depends on the current latency between cores and on the machine's load, so a short
trial slice periodically measures the other setting. Neither choice affects the results.
"""

_SLICE_SECONDS = 0.016
_TRIAL_SECONDS = 0.001
# A cycle is a full slice, a short one that measures the current setting, and a short one that tries the other.
_CYCLE_LENGTH = 3
_FULL_SLICE = 0
_TRIAL_SLICE = 2

_INITIAL_FUEL = 500_000
_MAX_FUEL = 40_000_000
_MIN_PARALLEL_SPEEDUP = 1.15
_LARGE_KERNEL_COST = 60_000  # such a kernel runs in parallel with either setting


class TimeSliceController:
    def __init__(self) -> None:
        self._parallelizes_small_kernels = True
        self._cycle_index = _FULL_SLICE
        self._fuel_per_second = 0.0
        self.next_slice = self._plan_slice()

    def _plan_slice(self) -> tuple[int, int]:
        """Return the fuel for the next slice, and the minimum cost of a kernel that runs in parallel in it."""
        seconds = _SLICE_SECONDS if self._cycle_index == _FULL_SLICE else _TRIAL_SECONDS
        fuel = min(int(seconds * self._fuel_per_second), _MAX_FUEL) or _INITIAL_FUEL
        parallelizes_small_kernels = self._parallelizes_small_kernels
        if self._cycle_index == _TRIAL_SLICE:
            parallelizes_small_kernels = not parallelizes_small_kernels
        return fuel, 0 if parallelizes_small_kernels else _LARGE_KERNEL_COST

    def record_slice(self, fuel: int, seconds: float) -> None:
        """Record that a slice used all of its `fuel` in `seconds`."""
        fuel_per_second = fuel / seconds
        required_speedup = 1 if self._parallelizes_small_kernels else _MIN_PARALLEL_SPEEDUP
        if self._cycle_index == _TRIAL_SLICE and fuel_per_second > required_speedup * self._fuel_per_second:
            self._parallelizes_small_kernels = not self._parallelizes_small_kernels
        self._cycle_index = (self._cycle_index + 1) % _CYCLE_LENGTH
        self._fuel_per_second = fuel_per_second
        self.next_slice = self._plan_slice()
