"""Store merging: the stores that the two arms of a branch make to one element become one store of a selection."""

from ..nest import Access, Loop, LoopNest, list_accesses
from ..values import list_conjuncts


def merge_branch_stores(nest: LoopNest) -> None:
    for loop in nest.loops:
        if not loop.is_atomic:
            _merge_loop_stores(nest, loop)


def _merge_loop_stores(nest: LoopNest, loop: Loop) -> None:
    values = nest.values
    for first in reversed([item for item in loop.body if isinstance(item, Access) and item.is_store]):
        *common, condition = list_conjuncts(first.predicate) or [values.true]
        other_arm = {*common, values.invert(condition)}
        for second in list_accesses(loop.body[loop.body.index(first) + 1 :]):
            if second.array is not first.array:
                continue
            conjuncts = set(list_conjuncts(second.predicate))
            if second not in loop.body or not other_arm <= conjuncts:
                break
            if second.is_store and first.has_same_element(second) and conjuncts == other_arm:
                second.value = values.select(condition, first.value, second.value)
                second.predicate = values.conjoin(common)
                loop.body.remove(first)
                break
