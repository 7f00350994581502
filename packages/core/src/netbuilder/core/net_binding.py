"""Cloning a net for a new input record."""

from collections.abc import Mapping
from typing import Any

from netbuilder.proto.arguments import walk_operators

from .blob import Blob, get_blob_name, to_name_mapping
from .net import Net


def clone_and_bind_net(
    net: Net,
    name: str,
    prefix: str,
    blob_remap: Mapping[Any, Blob] | None = None,
    inputs: Any = None,
    keep_schema: bool = True,
) -> tuple[Net, dict[str, str]]:
    """Return a clone of `net` whose input record is `inputs`, and the mapping from old to new blob names.

    The blobs that `net` defines get `prefix`. Its external inputs, such as weights, keep their names.
    """
    renames = to_name_mapping(blob_remap)
    if inputs is not None:
        renames.update(_bind_input_record(net, inputs))
    for op in net.Proto().op:
        for blob in op.input:
            renames.setdefault(blob, blob)
        for blob in op.output:
            renames.setdefault(blob, prefix + blob)
    return net.Clone(name, renames, keep_schema=keep_schema), renames


def _bind_input_record(net: Net, inputs: Any) -> dict[str, str]:
    """Map the blobs of the input record of `net` to those of `inputs`. An unused field may be missing."""
    input_record = net.input_record()
    if input_record is None:
        raise ValueError(f"net {net.Name()!r} has no input record to bind to inputs; call set_input_record")
    new_blobs = dict(zip(inputs.field_names(), inputs.field_blobs(), strict=True))
    old_names = dict(zip(input_record.field_names(), map(get_blob_name, input_record.field_blobs()), strict=True))

    used_names = set(net.Proto().external_output)
    for op in walk_operators(net.Proto().op):
        used_names.update(op.input)
    missing_fields = [field for field, name in old_names.items() if field not in new_blobs and name in used_names]
    if missing_fields:
        raise ValueError(f"net {net.Name()!r} needs the fields {missing_fields}, but inputs has {list(new_blobs)}")
    return {name: new_blobs[field].name for field, name in old_names.items() if field in new_blobs}
