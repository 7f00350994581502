"""Inserting operators at each site where a blob gets a value."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netbuilder import proto
from netbuilder.core import BlobReference, CreateOperator, MakeArgument
from netbuilder.extend.building import copy_net_proto, get_argument_value, walk_operators
from netbuilder.extend.program_ir import INSERTED_OPERATOR_NAME, TEMPORARIES_ARGUMENT
from netbuilder.operators import Trait, has_trait

# Maps a blob name of the top-level workspace, and whether the blob is written, to its name in a nested net.
NameBinder = Callable[[str, bool], str]


class Effect(NamedTuple):
    """The operators to run on each value of `blob`. Their temporaries are the blobs that start with `prefix`."""

    blob: str
    prefix: str
    net: proto.NetDef


def make_operator(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **arguments: Any
) -> proto.OperatorDef:
    """Return an operator without the caller's name scope, device scope or source location."""
    op = CreateOperator(op_type, list(map(BlobReference, inputs)), list(map(BlobReference, outputs)), **arguments)
    op.ClearField("device_option")
    op.ClearField("debug_info")
    return op


def make_conditional(condition: str, ops: Sequence[proto.OperatorDef]) -> proto.OperatorDef:
    """Return an operator that runs `ops` if the blob `condition` is true."""
    return make_operator("If", [condition], [], then_net=proto.NetDef(op=ops))


def assigns_value(op: proto.OperatorDef, blob: str) -> bool:
    """Return whether `op` is an operator of the program that gives `blob` a new value."""
    if (
        blob not in op.output
        or op.name == INSERTED_OPERATOR_NAME
        or has_trait(op, Trait.CONTROL_FLOW | Trait.UNSETS_OUTPUTS)
    ):
        return False
    return not (has_trait(op, Trait.ENQUEUES) and blob in op.input)


def insert_effect(effect: Effect, nets: Sequence[proto.NetDef]) -> int:
    """Insert `effect` after each write, or if there is none, before each net's first read. Return the site count."""
    inserter = _EffectInserter(effect)
    for net in nets:
        inserter.insert_after_writes(net, effect.blob, _keep_name)
    if not inserter.site_count:
        for net in nets:
            inserter.insert_before_first_read(net)
    return inserter.site_count


def declare_temporaries(nets: Sequence[proto.NetDef], prefix: str) -> None:
    """Keep the blobs that start with `prefix` out of the workspace."""
    for net in nets:
        outputs = (name for op in walk_operators(net.op, enters_do=True) for name in op.output)
        if temporaries := [name for name in outputs if name.startswith(prefix)]:
            net.arg.append(MakeArgument(TEMPORARIES_ARGUMENT, temporaries))


def _keep_name(name: str, _is_written: bool) -> str:
    return name


class _EffectInserter:
    def __init__(self, effect: Effect) -> None:
        self.site_count = 0
        self._effect = effect

    def insert_before_first_read(self, net: proto.NetDef) -> None:
        for index, op in enumerate(net.op):
            if op.name != INSERTED_OPERATOR_NAME and any(
                self._effect.blob in nested.input for nested in walk_operators([op])
            ):
                _insert_operators(net, index, self._instantiate(op, _keep_name))
                return

    def insert_after_writes(self, net: proto.NetDef, blob: str, bind_name: NameBinder) -> None:
        inserted_count = 0
        for original_index, op in enumerate(list(net.op)):
            if op.name == INSERTED_OPERATOR_NAME:
                continue
            if op.type == "Do":
                scope = _DoScope(op, bind_name)
                if inner_name := scope.get_inner_name(blob):
                    self.insert_after_writes(scope.net, inner_name, scope.bind_name)
            elif has_trait(op, Trait.CONTROL_FLOW):
                for argument in op.arg:
                    if argument.HasField("n"):
                        self.insert_after_writes(argument.n, blob, bind_name)
            elif assigns_value(op, blob):
                ops = self._instantiate(op, bind_name, _get_stop_flag(op, blob))
                _insert_operators(net, _skip_inserted(net, original_index + inserted_count + 1), ops)
                inserted_count += len(ops)

    def _instantiate(
        self, site: proto.OperatorDef, bind_name: NameBinder, stop_flag: str | None = None
    ) -> list[proto.OperatorDef]:
        """Return a copy of the effect with its own temporaries, for `site`. It is skipped if `stop_flag` is true."""
        prefix = self._effect.prefix
        site_prefix = f"{prefix}{self.site_count}/" if self.site_count else prefix
        self.site_count += 1

        def rename(name: str, is_written: bool) -> str:
            return site_prefix + name.removeprefix(prefix) if name.startswith(prefix) else bind_name(name, is_written)

        ops = list(copy_net_proto(self._effect.net).op)
        for op in walk_operators(ops):
            op.input[:] = [rename(name, is_written=False) for name in op.input]
            op.output[:] = [rename(name, is_written=True) for name in op.output]
        if stop_flag:
            has_value = site_prefix + "has_value"
            ops = [make_operator("Not", [stop_flag], [has_value]), make_conditional(has_value, ops)]
        for op in walk_operators(ops):
            op.name = INSERTED_OPERATOR_NAME
            op.debug_info = op.debug_info or site.debug_info
            _inherit_device(op, site)
        return ops


def _get_stop_flag(op: proto.OperatorDef, blob: str) -> str | None:
    """Return the output of `op` that is true if it has dequeued no value for `blob`, if it has such an output."""
    has_stop_flag = has_trait(op, Trait.DEQUEUES) and has_trait(op, Trait.RETURNS_STOP_FLAG)
    return op.output[-1] if has_stop_flag and blob != op.output[-1] else None


def _skip_inserted(net: proto.NetDef, index: int) -> int:
    """Return the first index from `index` on that is not that of an inserted operator."""
    while index < len(net.op) and net.op[index].name == INSERTED_OPERATOR_NAME:
        index += 1
    return index


def _insert_operators(net: proto.NetDef, index: int, ops: Sequence[proto.OperatorDef]) -> None:
    for op in reversed(ops):
        net.op.insert(index, op)


def _inherit_device(op: proto.OperatorDef, site: proto.OperatorDef) -> None:
    if site.HasField("device_option"):
        option = proto.DeviceOption()
        option.CopyFrom(site.device_option)
        option.ClearField("random_seed")
        option.MergeFrom(op.device_option)
        op.device_option.CopyFrom(option)


class _DoScope:
    """The child workspace of a `Do` operator, into which more outer blobs can be bound."""

    def __init__(self, op: proto.OperatorDef, bind_outer_name: NameBinder) -> None:
        self._op = op
        self._bind_outer_name = bind_outer_name
        arguments = {argument.name: get_argument_value(argument) for argument in op.arg}
        self.net: proto.NetDef = arguments["net"]

        outer_blobs = self._list_outer_blobs()
        bindings = zip(arguments.get("inner_blobs", ()), arguments.get("outer_blobs_idx", ()), strict=True)
        self._inner_names: dict[str, str] = {outer_blobs[index]: name.decode() for name, index in bindings}
        own_operators = (
            nested for nested in walk_operators(self.net.op, enters_do=True) if nested.name != INSERTED_OPERATOR_NAME
        )
        written_blobs = {name for nested in own_operators for name in nested.output}
        self._local_blobs = written_blobs.difference(self._inner_names.values())

    def _list_outer_blobs(self) -> list[str]:
        """Return the blobs that `outer_blobs_idx` indexes. The last input and the last output are the scope."""
        return [*self._op.input[:-1], *self._op.output[:-1]]

    def get_inner_name(self, name: str) -> str | None:
        """Return the name in this scope of a bound or local blob, or None if the scope does not have it."""
        return self._inner_names.get(name, name if name in self._local_blobs else None)

    def bind_name(self, name: str, is_written: bool) -> str:
        """Return the name in this scope of the blob `name`. Bind the outer blob unless there is a local one."""
        if name in self._local_blobs and name not in self._inner_names:
            return name
        outer_name = self._bind_outer_name(name, is_written)
        if outer_name not in self._inner_names:
            inner_name = outer_name
            while inner_name in self._local_blobs or inner_name in self._inner_names.values():
                inner_name += "_"
            self._inner_names[outer_name] = inner_name
        declared_blobs = self._op.output if is_written else self._op.input
        if outer_name not in self._op.output and outer_name not in declared_blobs:
            declared_blobs.insert(len(declared_blobs) - 1, outer_name)
        self._update_binding_arguments()
        return self._inner_names[outer_name]

    def _update_binding_arguments(self) -> None:
        arguments = self._op.arg
        for index in reversed(range(len(arguments))):
            if arguments[index].name in ("inner_blobs", "outer_blobs_idx"):
                del arguments[index]
        outer_blobs = self._list_outer_blobs()
        arguments.append(MakeArgument("inner_blobs", self._inner_names.values()))
        arguments.append(MakeArgument("outer_blobs_idx", list(map(outer_blobs.index, self._inner_names))))
