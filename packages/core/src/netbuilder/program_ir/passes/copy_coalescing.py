"""Copy coalescing: `t = f(...); x = t` becomes `x = f(...)`, where the temporary `t` does not interfere with `x`."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from netbuilder.operators import Trait
from netbuilder.operators.python.statements import PyAssign

from ..analysis.use_def import compute_use_defs
from ..structured import Body, Call, Node
from .renaming import rename_blobs


def coalesce_copies(bodies: Sequence[Body], temporaries: Collection[str]) -> list[Body]:
    """Return `bodies` with the top-level copies of each coalesced. Nothing outside `bodies` may read `temporaries`."""
    coalescers = [_CopyCoalescer(body) for body in bodies]
    body_counts = Counter(blob for coalescer in coalescers for blob in coalescer.get_accessed_blobs())
    local_temporaries = {blob for blob, count in body_counts.items() if count == 1 and blob in temporaries}
    return [coalescer.coalesce_copies(local_temporaries) for coalescer in coalescers]


class _CopyCoalescer:
    def __init__(self, body: Body) -> None:
        self._nodes = list(body)
        # By blob, the sorted indices of the nodes that read it, and of those that write it.
        self._readers: dict[str, list[int]] = defaultdict(list)
        self._writers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(body):
            accesses = node if isinstance(node, Call) else compute_use_defs([node])
            for blob in accesses.reads:
                self._readers[blob].append(index)
            for blob in accesses.writes:
                self._writers[blob].append(index)

    def get_accessed_blobs(self) -> set[str]:
        return self._readers.keys() | self._writers.keys()

    def coalesce_copies(self, local_temporaries: Collection[str]) -> Body:
        """Return the body without the copies from `local_temporaries` that can be coalesced."""
        removed_indices = set()
        for index, node in enumerate(self._nodes):
            if not (isinstance(node, Call) and node.operator is PyAssign):
                continue
            (source,) = node.inputs
            (target,) = node.outputs
            if source in local_temporaries and self._can_coalesce(index, source, target):
                self._replace_blob(index, source, target)
                removed_indices.add(index)
        return tuple(node for index, node in enumerate(self._nodes) if index not in removed_indices)

    def _can_coalesce(self, copy_index: int, source: str, target: str) -> bool:
        source_readers = self._readers[source]
        if len(self._writers[source]) != 1:
            return False
        (producer_index,) = self._writers[source]
        if producer_index >= source_readers[0]:
            return False  # that node reads the value of the previous iteration
        if not all(_is_simple_call(self._nodes[index]) for index in (producer_index, *source_readers)):
            return False

        producer = self._nodes[producer_index]
        assert isinstance(producer, Call)
        if target in producer.inputs and producer.operator.in_place != "any":
            return False
        interferes = (
            _has_index_between(self._readers[target], producer_index, copy_index)
            or _has_index_between(self._writers[target], producer_index - 1, copy_index)
            or _has_index_between(self._writers[target], copy_index, source_readers[-1])
        )
        return not interferes

    def _replace_blob(self, copy_index: int, source: str, target: str) -> None:
        (producer_index,) = self._writers.pop(source)
        source_readers = self._readers.pop(source)
        for index in (producer_index, *source_readers):
            (self._nodes[index],) = rename_blobs((self._nodes[index],), lambda blob: target if blob == source else blob)

        target_writers = self._writers[target]
        target_writers[bisect.bisect_left(target_writers, copy_index)] = producer_index
        for index in source_readers:
            if index != copy_index:
                bisect.insort(self._readers[target], index)


def _is_simple_call(node: Node) -> bool:
    """Return whether `node` reads all its inputs before it writes an output."""
    return isinstance(node, Call) and not node.operator.has_trait(Trait.CONTROL_FLOW)


def _has_index_between(sorted_indices: Sequence[int], lower: int, upper: int) -> bool:
    """Return whether an index lies strictly between `lower` and `upper`."""
    first = bisect.bisect_right(sorted_indices, lower)
    return first < len(sorted_indices) and sorted_indices[first] < upper
