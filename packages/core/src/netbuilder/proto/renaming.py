"""Cloning a net with renamed blobs."""

from collections.abc import Callable, Iterable, Mapping, MutableSequence

from netbuilder import proto

from .arguments import has_private_namespace


def rename_blobs(net: proto.NetDef, renames: Mapping[str, str]) -> None:
    """Rename blobs in place, in `net` and in the nested nets that share its workspace."""

    def rename_lists(*name_lists: MutableSequence[str]) -> None:
        for names in name_lists:
            names[:] = [renames.get(name, name) for name in names]

    rename_lists(net.external_input, net.external_output)
    for op in net.op:
        rename_lists(op.input, op.output, op.control_input)
        for argument in op.arg:
            if argument.HasField("n") and not has_private_namespace(op):
                rename_blobs(argument.n, renames)


def update_external_inputs(net: proto.NetDef) -> None:
    """Set `external_input` to the blobs that `net` reads before it writes them."""
    seen_names: set[str] = set()
    del net.external_input[:]
    for op in net.op:
        net.external_input.extend(name for name in dict.fromkeys(op.input) if name not in seen_names)
        seen_names.update(op.input, op.output)


def _update_external_outputs(net: proto.NetDef) -> None:
    """Set `external_output` to the blobs that `net` writes and that are either unread or already listed."""
    written_names: dict[str, None] = {}
    unread_names: set[str] = set()
    for op in net.op:
        unread_names.difference_update(op.input)
        unread_names.update(op.output)
        written_names.update(dict.fromkeys(op.output))
    net.external_output[:] = [name for name in written_names if name in unread_names or name in net.external_output]


def clone_net(
    original: proto.NetDef,
    name: str,
    renames: Mapping[str, str],
    operator_indices: Iterable[int] | None = None,
    remap_functions: Mapping[str, Callable[..., None]] | None = None,
    update_external_lists: bool = False,
) -> proto.NetDef:
    """Return a copy of `original`. See `Net.Clone`."""
    net = proto.NetDef()
    net.CopyFrom(original)
    net.name = name
    if operator_indices is not None:
        del net.op[:]
        net.op.extend(original.op[index] for index in operator_indices)
    rename_blobs(net, renames)
    prefix = f"{name}/" if name else ""
    for op in net.op:
        if remap_functions and op.type in remap_functions:
            remap_functions[op.type](op, prefix, renames)
    if update_external_lists:
        update_external_inputs(net)
        _update_external_outputs(net)
    return net
