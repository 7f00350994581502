"""The symbolic execution of one block of a loop: its inputs, its statements, its stores and its edges."""

from typing import NamedTuple

from netbuilder.program_ir.cfg import LoopHeader, contains_slot
from netbuilder.tensor_ir import BOOL, INT64, Node, primitives

from ..blocks import Block, Exit, ExitCause
from ..codegen.block_plan import BlobStore, BlockPlan, FrameValue
from ..codegen.frame_layout import UNSET
from ..codegen.region_plan import RegionPlan
from .builder import Memory, NestBuilder
from .natural_loops import NaturalLoop
from .nest import Array, LoopRejected
from .scalarization import BlockScalarizer, LazyArray
from .values import ValueGraph
from .variables import Environment, Path, Unknown, Variable

_MAX_VALUES = 20_000  # which bounds the compile time


class Edge(NamedTuple):
    target: Block | Exit
    path: Path


class BlockLifter:
    """Lifts the blocks of `outermost_loop`. `variables` are those that it assigns."""

    def __init__(self, plan: RegionPlan, outermost_loop: NaturalLoop, builder: NestBuilder) -> None:
        self._plan = plan
        self._outermost_loop = outermost_loop
        self._builder = builder
        self._values = builder.values
        self.has_break = False  # whether the outermost loop has another exit than that of its header
        self._arrays: dict[int, Array] = {}  # by offset
        self._updated_offsets = self._find_updated_offsets(outermost_loop)
        self.variables = self._list_stored_variables(outermost_loop)
        self._variables_by_offset = {variable.offset: variable for variable in self.variables if variable.tag is None}

    def list_assigned_variables(self, natural_loop: NaturalLoop) -> list[Variable]:
        """Return the variables that `natural_loop` assigns. A store of one tag clears the blob's other tags."""
        stored = set(self._list_stored_variables(natural_loop))
        tag_offsets = {variable.offset for variable in stored if variable.tag is not None}
        return [variable for variable in self.variables if variable in stored or variable.offset in tag_offsets]

    def is_counter(self, variable: Variable) -> bool:
        """Return whether `variable` is the count of a `for` loop, which only that loop's header changes."""
        cfg = self._plan.cfg
        spans = (cfg.instructions[block.pc].loop for block in self._outermost_loop.blocks)
        is_count = any(span.counter[0] == variable.slot for span in spans if span and span.counter and span.counter_pc)
        return is_count and contains_slot(cfg.scratch_mask, variable.slot)

    def invalidate_updated_arrays(self, natural_loop: NaturalLoop) -> None:
        for offset in self._find_updated_offsets(natural_loop) & self._arrays.keys():
            self._builder.invalidate_memory(self._arrays[offset])

    def lift_block(self, block: Block, entry: Path) -> list[Edge]:
        """Add the statements of `block`, and return the edges from it that do not end the strip."""
        if len(self._values.depths) > _MAX_VALUES:
            raise LoopRejected("it is too long")
        plan = self._plan.blocks[block]
        self._builder.predicate = entry.predicate
        scalarizer = BlockScalarizer(self._builder)
        for node, tag_offset in plan.is_set_flags:
            scalarizer.scalars[node] = self._read_is_set(tag_offset, entry.environment)
        for frame_value in plan.inputs:
            self._bind_input(scalarizer, frame_value, entry.environment)

        roots = [part.destination.node for part in plan.stored_parts]
        scalarizer.lower_graph(block.graph, [*roots, block.condition] if block.condition else roots)
        self._verify_updates(plan, scalarizer)
        environment = dict(entry.environment)
        for store in plan.stores:
            self._assign_variables(store, scalarizer, environment)
        return self._create_edges(block, scalarizer, environment)

    # Variables

    def _list_stored_variables(self, natural_loop: NaturalLoop) -> list[Variable]:
        variables: dict[Variable, None] = {}
        for block in natural_loop.blocks:
            plan = self._plan.blocks[block]
            for store in plan.stores:
                if store.changes_tag:
                    variables[Variable(store.slot, store.tag_offset, BOOL, tag=store.tag)] = None
                for (node, offset), _ in store.parts:
                    is_in_place = bool(node.shape) and (_find_updated_array(node), offset) in plan.inputs
                    if not is_in_place:
                        variables[Variable(store.slot, offset, node.dtype, is_array=bool(node.shape))] = None
        return list(variables)

    def _read_is_set(self, tag_offset: int, environment: Environment) -> Node:
        values = self._values
        is_set = values.apply(primitives.GREATER, self._builder.read_frame_word(tag_offset, INT64), 0)
        for variable, has_tag in environment.items():
            if variable.offset == tag_offset and isinstance(has_tag, Node):
                outcome = values.false if variable.tag == UNSET else values.true
                is_set = values.select(self._builder.simplify_under_predicate(has_tag), outcome, is_set)
        return is_set

    def _bind_input(self, scalarizer: BlockScalarizer, frame_value: FrameValue, environment: Environment) -> None:
        node, offset = frame_value
        variable = self._variables_by_offset.get(offset)
        if variable is not None:
            value = environment[variable]
        elif node.shape:
            value = self._builder.get_memory(self._get_array(frame_value))
        else:
            value = self._builder.read_frame_word(offset, node.dtype)

        if isinstance(value, Unknown):
            assert variable is not None
            name = self._plan.cfg.blob_names[variable.slot]
            raise LoopRejected(f"the array {name!r} comes from another iteration or from one of several branches")
        if isinstance(value, Node):
            scalarizer.scalars[node] = self._builder.simplify_under_predicate(value)
            return
        scalarizer.arrays[node] = value
        sizes = value.array.sizes if isinstance(value, Memory) else value.scalarizer.get_sizes(value.node.shape)
        scalarizer.scalars.update(
            {dim: size for dim, size in zip(node.shape, sizes, strict=True) if isinstance(dim, Node)}
        )

    def _assign_variables(self, store: BlobStore, scalarizer: BlockScalarizer, environment: Environment) -> None:
        for variable in self.variables if store.changes_tag else ():
            if variable.offset == store.tag_offset:
                environment[variable] = self._values.true if variable.tag == store.tag else self._values.false
        for (node, offset), _ in store.parts:
            if offset not in self._variables_by_offset:
                continue
            variable = self._variables_by_offset[offset]
            if node.shape:
                environment[variable] = scalarizer.arrays.get(node) or LazyArray(scalarizer, node)
            else:
                environment[variable] = scalarizer.scalars[node]

    # Arrays in memory

    def _find_updated_offsets(self, natural_loop: NaturalLoop) -> set[int]:
        parts = (part for block in natural_loop.blocks for part in self._plan.blocks[block].stored_parts)
        return {offset for (node, offset), _ in parts if node.primitive is primitives.SCATTER}

    def _get_array(self, frame_value: FrameValue) -> Array:
        node, offset = frame_value
        if offset not in self._arrays:
            self._require_initialized(offset)
            sizes = tuple(
                self._values.create_constant(dim)
                if isinstance(dim, int)
                else self._builder.read_frame_word(word, INT64)
                for dim, word in zip(node.shape, frame_value.size_offsets, strict=True)
            )
            self._arrays[offset] = Array(offset, node.dtype, sizes, is_written=offset in self._updated_offsets)
        return self._arrays[offset]

    def _require_initialized(self, offset: int) -> None:
        header = self._outermost_loop.header
        for slot, _, frame_slot in self._plan.list_entry_inputs(header):
            if offset in frame_slot.offsets and not header.entry_types[slot].may_be_unset:
                return
        raise LoopRejected("it reads an array that may have no value")

    def _verify_updates(self, plan: BlockPlan, scalarizer: BlockScalarizer) -> None:
        """Reject a block unless each array that it has updated in memory is the new value of that array's blob."""
        stored_nodes = {offset: node for (node, offset), _ in plan.stored_parts}
        for node, memory in scalarizer.arrays.items():
            if node.primitive is primitives.SCATTER and isinstance(memory, Memory):
                stored_node = stored_nodes.get(memory.array.offset)
                if stored_node is None or scalarizer.arrays.get(stored_node) != self._builder.get_memory(memory.array):
                    raise LoopRejected("it updates a copy of an array")

    # Edges

    def _create_edges(self, block: Block, scalarizer: BlockScalarizer, environment: Environment) -> list[Edge]:
        values = self._values
        conditions = [values.true]
        if block.condition is not None:
            condition = self._builder.simplify_under_predicate(scalarizer.scalars[block.condition])
            condition = _to_logic(values, condition)
            conditions = [values.invert(condition), condition]

        header = self._outermost_loop.header
        branches = []
        for target, condition in zip(block.successors, conditions, strict=True):
            is_break = block is not header and self._leaves_outermost_loop(target)
            self.has_break |= is_break and condition is not values.false
            if is_break or self._aborts_strip(target):
                self._builder.add_check(values.invert(condition))
            elif condition is not values.false:
                branches.append((target, condition))
        if len(branches) == 1:
            branches = [(branches[0][0], values.true)]
        return [
            Edge(target, Path(values.conjoin([self._builder.predicate, condition]), environment))
            for target, condition in branches
        ]

    def _leaves_outermost_loop(self, target: Block | Exit) -> bool:
        if target in self._outermost_loop.blocks or self._aborts_strip(target):
            return False
        if isinstance(target, Block) and target.pc == self._outermost_loop.header.pc:
            raise LoopRejected("the type of a blob changes")
        return True

    def _aborts_strip(self, target: Block | Exit) -> bool:
        """Return whether `target` leads, within the loop, only to the interpreter."""
        header = self._outermost_loop.header
        span = self._plan.cfg.instructions[header.pc].loop
        assert span is not None
        if target in self._outermost_loop.blocks or not header.pc <= target.pc < span.end_pc:
            return False
        if isinstance(target, Exit):
            return target.cause is not ExitCause.END
        if isinstance(self._plan.cfg.instructions[target.pc], LoopHeader):
            return False
        return all(map(self._aborts_strip, target.successors))


def _to_logic(values: ValueGraph, condition: Node) -> Node:
    """Return `condition` with the selections that Python's `and` leaves as conjunctions."""
    if condition.primitive is primitives.INVERT:
        return values.invert(_to_logic(values, condition.inputs[0]))
    if condition.primitive is primitives.WHERE and condition.inputs[2] is values.false:
        return values.conjoin(_to_logic(values, operand) for operand in condition.inputs[:2])
    return condition


def _find_updated_array(node: Node) -> Node:
    """Return the array from which a chain of scatters makes `node`."""
    while node.primitive is primitives.SCATTER:
        node = node.inputs[0]
    return node
