"""The state that the blocks of a region share while they are rendered into one function."""

from collections.abc import Iterable, Mapping

from netbuilder.extend.compiler import Block, RegionPlan, SideExit
from netbuilder.extend.tensor_ir import INT64, DType, Primitive

from .builder import Builder, Variable
from .frame import FUEL, compute_word_address
from .kernel_writer import Rule
from .outlining import KernelOutliner
from .target import Target
from .values import Value


class RegionFunction:
    def __init__(self, plan: RegionPlan, target: Target, rules: Mapping[Primitive, Rule], thread_count: int) -> None:
        self.plan = plan
        self.target = target
        self.rules = rules
        self.element_rules = {primitive: rule.emit_element for primitive, rule in rules.items() if rule.emit_element}
        self.builder = Builder()
        self.outliner = KernelOutliner(rules, thread_count)
        self.block_labels = {block: f"block{index}" for index, block in enumerate(plan.blocks)}
        self.profile_groups: dict[tuple[int, ...], int] = {(): 0}  # the number of each set of instructions
        self.loop_entry_labels: dict[Block, str] = {}  # for the headers whose forward edges run code of their own
        self.abort_test_offset: int | None = None  # of the word with the address of `i32 should_abort()`, or with 0
        self._promoted_words: dict[int, Variable] = {}
        self._private_words = plan.list_private_words()
        stored_parts = (part for block_plan in plan.blocks.values() for part in block_plan.stored_parts)
        self._scalar_offsets = {offset for (node, offset), _ in stored_parts if not node.shape}

    def promote_word(self, offset: int, dtype: DType) -> Variable:
        """Return a variable for the scalar in the frame word at `offset`. It is loaded once, on entry."""
        if offset not in self._promoted_words:
            with self.builder.emit_in_prologue():
                value = self.builder.load(compute_word_address(self.builder, offset), dtype)
                self._promoted_words[offset] = self.builder.create_variable(value)
        return self._promoted_words[offset]

    def read_word(self, offset: int, dtype: DType) -> Value:
        """Return a tag, a size, or a scalar that a blob has."""
        if offset in self._private_words or offset in self._scalar_offsets:
            return self.promote_word(offset, dtype).load()
        return self.builder.load(compute_word_address(self.builder, offset), dtype)

    def write_word(self, value: Value, offset: int) -> None:
        """Set a word that `read_word` reads. That of an intermediate reaches the frame only at an exit."""
        if offset in self._private_words or offset in self._scalar_offsets:
            self.promote_word(offset, value.dtype).store(value)
        if offset not in self._private_words:
            self.builder.store(value, compute_word_address(self.builder, offset))

    def emit_abort_test(self, exit_label: str) -> None:
        """Jump to `exit_label` if the executor has a test, and that returns true."""
        builder = self.builder
        if self.abort_test_offset is None:
            self.abort_test_offset = self.plan.layout.allocate_words()
        test = builder.load_pointer(compute_word_address(builder, self.abort_test_offset))
        with builder.emit_if(builder.assign(f"icmp ne ptr {test}, null")):
            answer = builder.assign(f"call i32 {test}()")
            builder.jump_unless(builder.assign(f"icmp eq i32 {answer}, 0"), exit_label)

    def emit_exit(self, side_exit: SideExit) -> None:
        self.builder.emit_label(self.get_exit_label(side_exit))
        for offset, dtype in {FUEL: INT64, **self.plan.list_private_words(side_exit.exit.pc)}.items():
            self.builder.store(self.promote_word(offset, dtype).load(), compute_word_address(self.builder, offset))
        self.builder.emit(f"ret i64 {self.plan.register_side_exit(side_exit)}")

    def register_profile_group(self, pcs: Iterable[int]) -> int:
        return self.profile_groups.setdefault(tuple(sorted(set(pcs))), len(self.profile_groups))

    def get_exit_label(self, side_exit: SideExit) -> str:
        return f"exit{self.plan.register_side_exit(side_exit)}"
