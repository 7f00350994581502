"""Built-ins that take any iterable, written in the Python that the evaluator stages."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

_NO_DEFAULT = object()
_PROGRESS_UPDATE_COUNT = 1000  # a progress bar is updated about this many times


def collect_list(items: Iterable[Any]) -> list[Any]:
    result = []
    for item in items:
        result.append(item)
    return result


def collect_dict(entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in entries:
        result[key] = value
    return result


def compute_sum(items: Iterable[Any], start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def compute_product(items: Iterable[Any], start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def test_any(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def test_all(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def find_extremum(items: Iterable[Any], is_maximum: bool, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    is_first = True
    for item in items:
        item_key = item if key is None else key(item)
        if is_first:  # noqa: SIM114
            best, best_key = item, item_key
        elif item_key > best_key if is_maximum else item_key < best_key:
            best, best_key = item, item_key
        is_first = False
    if is_first:
        if default is _NO_DEFAULT:
            raise ValueError("max() iterable argument is empty" if is_maximum else "min() iterable argument is empty")
        return default
    return best


def reduce_items(function: Callable[[Any, Any], Any], items: Iterable[Any], result: Any) -> Any:
    for item in items:
        result = function(result, item)
    return result


def iterate_items(items: Iterable[Any]) -> Iterator[Any]:
    yield from items


def enumerate_items(items: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    for item in items:
        start += 1
        yield start - 1, item


def map_items(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield function(item)


def filter_items(predicate: Callable[[Any], Any] | None, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if item if predicate is None else predicate(item):
            yield item


def chain_items(*iterables: Iterable[Any]) -> Iterator[Any]:
    for items in iterables:
        yield from items


def iterate_with_progress(bar: Any, items: Any) -> Iterator[Any]:
    stride, count = len(items) // _PROGRESS_UPDATE_COUNT + 1, 0
    for item in items:
        yield item
        count += 1
        if count % stride == 0:
            bar.update(stride)
    bar.update(count % stride)
    bar.close()


ITERATORS: dict[Any, Callable[..., Any]] = {
    iter: iterate_items,
    enumerate: enumerate_items,
    map: map_items,
    filter: filter_items,
}
