"""How loops are divided among threads."""

SATURATING_THREAD_COUNT = 1 << 16  # enough to keep a large GPU busy

_MIN_UNROLLED_POINTS = 16 * SATURATING_THREAD_COUNT
_UNROLL_FACTOR = 4


def select_unroll_factor(point_count: int) -> int:
    return _UNROLL_FACTOR if point_count >= _MIN_UNROLLED_POINTS else 1
