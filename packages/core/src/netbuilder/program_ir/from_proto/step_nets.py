"""Conversion of the nets of a step, which resolves their blob names, devices and random streams."""

import dataclasses
import functools

from netbuilder import proto
from netbuilder.errors import NetBuilderError, RunError, append_source_location, combine_error_types
from netbuilder.operators import Trait, find_operator
from netbuilder.operators.caffe2.control_flow import CountedPasses, CreateScope, Do, If, RestoreChild, SaveChild, While
from netbuilder.operators.gradient import Snapshot
from netbuilder.operators.python.statements import PyAssign
from netbuilder.operators.stored_arguments import list_unsupported_arguments

from ..analysis.residuals import SavedResiduals, find_saved_residuals
from ..structured import Block, Body, Branch, Call, Loop, Node, Origin, create_while_loop, mangle_name
from .calls import build_call, get_scope_bindings
from .conventions import OBSERVER_ARGUMENT, OBSERVERS, RANDOM_STREAM_PREFIX, iter_origins
from .scopes import Scope, SymbolTable


@dataclasses.dataclass(frozen=True)
class Context:
    """What a node inherits from the steps and operators around it."""

    scope: Scope
    task: str = ""
    top_level_net: str = ""
    device: tuple[int, int] | None = None
    iteration_counter: str | None = None  # of the innermost loop
    thread_count: int = 1  # the product of the thread counts of the enclosing concurrent steps


class NetConverter:
    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._do_scopes: dict[str, Scope] = {}  # by scope blob, the workspace that `reuse_workspace` continues

    def convert_top_level_net(self, name: str, context: Context) -> Block:
        context = dataclasses.replace(context, top_level_net=name)
        return Block(name, self._convert_net(self._symbols.nets[name], (name,), context))

    def enter_loop(self, context: Context) -> Context:
        return dataclasses.replace(context, iteration_counter=self._symbols.allocate_name("iteration"))

    def add_iteration_counter(self, loop: Loop, body_context: Context) -> Loop:
        """Return `loop` with an increment of its counter, if a call in its body reads that."""
        counter = body_context.iteration_counter
        if counter is None or counter not in self._symbols.used_counters:
            return loop
        increment = Call(find_operator("PyCount"), (counter,), (counter,), {"by": 1})
        return dataclasses.replace(loop, body=(*loop.body, increment), iteration_counter=counter)

    def _use_iteration_counter(self, context: Context) -> str | None:
        if context.iteration_counter:
            self._symbols.used_counters.add(context.iteration_counter)
        return context.iteration_counter

    def _convert_net(self, net: proto.NetDef | None, path: Origin, context: Context) -> Body:
        if net is None:
            return ()
        net_context = _apply_device_option(context, net.device_option)
        nodes = []
        for op, origin in iter_origins(net, path):
            nodes.append(self._convert_operator(op, net, origin, _apply_device_option(net_context, op.device_option)))
        return tuple(nodes)

    def _convert_operator(self, op: proto.OperatorDef, net: proto.NetDef, origin: Origin, context: Context) -> Node:
        call = self._resolve_call(op, net, origin, context)
        if call.operator is If:
            then = self._convert_net(call.arguments["then_net"], (*origin, "then_net"), context)
            otherwise = self._convert_net(call.arguments.get("else_net"), (*origin, "else_net"), context)
            return Branch(call.inputs[0], then, otherwise, source_location=call.source_location)
        if call.operator is While:
            body_context = self.enter_loop(context)
            test = self._convert_net(call.arguments.get("cond_net"), (*origin, "cond_net"), body_context)
            body = self._convert_net(call.arguments["loop_net"], (*origin, "loop_net"), body_context)
            loop = create_while_loop(net.name, call.inputs[0], test, body, call.source_location)
            return self.add_iteration_counter(loop, body_context)
        if call.operator is Do:
            return self._convert_do(call, self._saved_residuals.get(op.output[-1]), origin, context)
        if call.operator is CountedPasses and (counter := self._use_iteration_counter(context)):
            return dataclasses.replace(call, operator=PyAssign, inputs=(counter,))
        return call

    def _resolve_call(self, op: proto.OperatorDef, net: proto.NetDef, origin: Origin, context: Context) -> Call:
        source_location = op.debug_info or f"operator {origin[-1]} of net {net.name!r}"
        scope = context.scope
        usage = f"{op.type} reads"
        inputs = tuple([self._symbols.resolve_input(name, scope, usage, source_location) for name in op.input])
        observer = OBSERVERS.get(next((argument.s for argument in op.arg if argument.name == OBSERVER_ARGUMENT), b""))
        try:
            operator = find_operator(op.type)
            operator.check_argument_names(argument.name for argument in list_unsupported_arguments(op))
            return build_call(
                op,
                origin,
                inputs=inputs,
                outputs=tuple([scope[name] for name in op.output]),
                source_location=source_location,
                stream=self._resolve_stream(op, net, origin) if operator.has_trait(Trait.USES_RANDOM_STREAM) else None,
                task=context.task,
                net=context.top_level_net,
                scopes=scope.chain,
                observer=observer,
                iteration_counter=self._use_iteration_counter(context) if observer else None,
                device=context.device,
                temporaries=self._symbols.temporaries,
            )
        except (TypeError, ValueError, NetBuilderError) as error:
            message = append_source_location(source_location, str(error))
            raise combine_error_types(RunError, type(error))(message) from None

    def _resolve_stream(self, op: proto.OperatorDef, net: proto.NetDef, origin: Origin) -> str:
        """Return the stream of `op` if it has a seed, else that of `net` if that has one, else that of the run."""
        key: object = None
        seed = None
        if op.device_option.HasField("random_seed"):
            entries = [entry for entry in op.device_option.extra_info if entry.startswith(RANDOM_STREAM_PREFIX)]
            key = entries[0].removeprefix(RANDOM_STREAM_PREFIX) if entries else (origin, *op.output)
            seed = op.device_option.random_seed
        elif net.device_option.HasField("random_seed"):
            key = net.name
            seed = net.device_option.random_seed
        stream = mangle_name(repr(key), -1)
        self._symbols.streams[stream] = seed
        return stream

    @functools.cached_property
    def _saved_residuals(self) -> dict[str, SavedResiduals]:
        return find_saved_residuals(self._symbols.nets.values())

    def _convert_do(self, call: Call, residuals: SavedResiduals | None, origin: Origin, context: Context) -> Block:
        symbols = self._symbols
        net = call.arguments["net"]
        scope_blob = call.outputs[-1]
        bindings = get_scope_bindings(call)
        reuses_workspace = call.arguments.get("reuse_workspace")

        reused_scope = self._do_scopes.get(scope_blob) if reuses_workspace else None
        visible_blobs = {**reused_scope.local_blobs, **bindings} if reused_scope else bindings
        scope = Scope(visible_blobs.get, symbols.create_private_blob, symbols.root)
        restored_names = [*residuals.inputs, *residuals.local_blobs] if residuals and call.is_gradient else []
        for name in restored_names:
            scope.declare_blob(name)
        symbols.declare_net(net, scope)
        self._do_scopes[scope_blob] = reused_scope or scope

        prologue = [] if reuses_workspace else scope.build_reset()
        epilogue = []
        if call.is_gradient:
            restored_blobs = tuple(scope[name] for name in restored_names)
            prologue.append(Call(RestoreChild, (scope_blob,), restored_blobs, source_location=call.source_location))
        elif residuals:
            copies = {symbols.create_private_blob(name): bindings[name] for name in residuals.inputs}
            prologue += [Call(Snapshot, (source,), (copy,)) for copy, source in copies.items()]
            saved_blobs = [*copies, *(scope[name] for name in residuals.local_blobs)]
            epilogue.append(Call(SaveChild, (scope_blob, *saved_blobs), (scope_blob,)))
        else:
            prologue.append(Call(CreateScope, (), (scope_blob,), {"is_used": True}))
        body = self._convert_net(net, (*origin, "net"), dataclasses.replace(context, scope=scope))
        return Block(net.name, (*prologue, *body, *epilogue))


def _apply_device_option(context: Context, option: proto.DeviceOption) -> Context:
    if not option.HasField("device_type"):
        return context
    return dataclasses.replace(context, device=(option.device_type, option.device_id))
