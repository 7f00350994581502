"""Scalar replacement: an element that each iteration updates, or passes to the next, stays in a variable."""

from collections.abc import Sequence

from netbuilder.tensor_ir import Node, primitives

from ..builder import add_carried, compute_bounds_test
from ..dependences import DependenceTest, PositionedAccess
from ..nest import Access, Check, Loop, LoopNest, iter_positions, list_accesses


def replace_elements_with_scalars(nest: LoopNest) -> None:
    """Promote the elements with invariant indices, and forward a stored element to the next iteration's load."""
    positions = [(*outer, loop) for loop, outer in iter_positions(nest.body) if isinstance(loop, Loop)]
    for loops in reversed(positions):
        loop = loops[-1]
        if loop.trip_count is None or loop.is_atomic:
            continue
        stores = [statement for statement in loop.body if isinstance(statement, Access) and statement.is_store]
        for store in stores:
            if store in loop.body and all(nest.values.depths[index] < loop.depth for index in store.indices):
                _promote_element(nest, loops, store)
        for store in stores:
            if store in loop.body and not loop.inner_loops:
                _forward_store(nest, loop, store)


def _promote_element(nest: LoopNest, loops: Sequence[Loop], store: Access) -> None:
    values = nest.values
    loop = loops[-1]
    group = [item for item in loop.body if isinstance(item, Access) and item.has_same_element(store)]
    if group[0].predicate is not values.true or not _require_no_alias(nest, loops, group):
        return

    carried = add_carried(values, loop, store.array.dtype, _load_before_loop(nest, loop, store, store.indices))
    replacements: dict[Node, Node] = {}
    for access in group:
        loop.body.remove(access)
        if access.is_store:
            stored = values.select(access.predicate, access.value, carried.next)
            carried.next = values.substitute(stored, dict(replacements))
        else:
            replacements[access.value] = carried.next
    body = nest.get_enclosing_body(loop)
    final_store = Access(store.array, store.indices, carried.final, _compute_entry_predicate(nest, loop), is_store=True)
    body.insert(body.index(loop) + 1, final_store)
    nest.replace_values(replacements)


def _require_no_alias(nest: LoopNest, loops: Sequence[Loop], group: Sequence[Access]) -> bool:
    """Return whether no other access in the loop touches the element of `group`, given any new preconditions."""
    test = DependenceTest(nest, loops)
    element = PositionedAccess(group[0], tuple(loops))
    others = [item for item in test.accesses if item.access.array is group[0].array and item.access not in group]
    condition = nest.values.conjoin(test.separate_within_iteration(element, other) for other in others)
    if condition is nest.values.false:
        return False
    nest.preconditions.append(condition)
    return True


def _forward_store(nest: LoopNest, loop: Loop, store: Access) -> None:
    """Replace a load of the element that the previous iteration has stored, if `store` is its last store."""
    values = nest.values
    accesses = [access for access in list_accesses(loop.body) if access.array is store.array]
    stores = [access for access in accesses if access.is_store]
    final_value = _find_final_value(nest, accesses, store) if store is stores[-1] else None
    if final_value is None:
        return
    if not all(other.has_same_element(store) for other in stores):  # those may change the element before a later load
        accesses = accesses[: accesses.index(stores[0])]
    polynomials = [values.to_polynomial(index) for index in store.indices]
    symbols = {symbol for polynomial in polynomials for symbol in polynomial.symbols}
    if {symbol for symbol in symbols if values.depths[symbol] >= loop.depth} != {loop.index}:
        return
    if any(polynomial.degree > 1 for polynomial in polynomials):  # the stride might be 0
        return

    previous_index = values.to_polynomial(loop.index) - 1
    previous_element = [polynomial.substitute(loop.index, previous_index) for polynomial in polynomials]
    for load in accesses:
        is_unconditional_load = not load.is_store and load.predicate is values.true
        if is_unconditional_load and list(map(values.to_polynomial, load.indices)) == previous_element:
            zero = values.to_polynomial(values.create_constant(0))
            first_indices = tuple(
                values.from_polynomial(item.substitute(loop.index, zero)) for item in previous_element
            )
            carried = add_carried(values, loop, store.array.dtype, _load_before_loop(nest, loop, load, first_indices))
            carried.next = final_value
            loop.body.remove(load)
            nest.replace_values({load.value: carried.value})
            final_value = carried.next


def _find_final_value(nest: LoopNest, accesses: Sequence[Access], store: Access) -> Node | None:
    """Return the element of `store` after it, which is the last store among `accesses`, if that is known."""
    values = nest.values
    if store.predicate is values.true:
        return store.value
    for access in reversed(accesses[: accesses.index(store)]):
        if access.has_same_element(store) and access.predicate is values.true:
            return values.select(store.predicate, store.value, access.value)
        pairs = zip(access.indices, store.indices, strict=True)
        distances = [values.to_polynomial(first) - values.to_polynomial(second) for first, second in pairs]
        if access.is_store and not any(distance.is_constant and distance.constant for distance in distances):
            return None
    return None


def _compute_entry_predicate(nest: LoopNest, loop: Loop) -> Node:
    assert loop.trip_count is not None
    if loop is nest.loop:
        return nest.values.true
    return nest.values.conjoin([loop.predicate, nest.values.apply(primitives.GREATER, loop.trip_count, 0)])


def _load_before_loop(nest: LoopNest, loop: Loop, access: Access, indices: tuple[Node, ...]) -> Node:
    """Return an element that the first iteration would access. The check of its bounds may still be in the loop."""
    value = nest.values.create_leaf(access.array.dtype, loop.depth - 1)
    predicate = _compute_entry_predicate(nest, loop)
    if any(isinstance(statement, Check) for statement in loop.body):
        predicate = nest.values.conjoin([predicate, compute_bounds_test(nest.values, access.array, indices)])
    body = nest.get_enclosing_body(loop)
    body.insert(body.index(loop), Access(access.array, indices, value, predicate, is_store=False))
    return value
