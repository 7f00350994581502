"""The tags of `netbuilder.layers` that concern parameter servers, as they appear in `device_option.extra_info`."""

from netbuilder import proto
from netbuilder.errors import BuildError, append_source_location

SPARSE_SHARDED = "sparse_sharded"
SPARSE_DONT_SHARD = "sparse_dont_shard"
HANDLE_AS_SPARSE_LAYER = "handle_as_sparse_layer"
GRADIENT_FROM_PS = "gradient_from_ps"
COMPONENT = "component:"
LAYER = "layer:"

_UNSUPPORTED_TAGS = {
    "hogwild_dense": "training is synchronous",
    "local": "every trained parameter is on a server",
    "pipeline:": "each trainer runs all layers",
}


def find_tags(op: proto.OperatorDef, tag: str) -> list[str]:
    """Return the tags of `op` that equal `tag`, or that start with it if it ends in a colon."""
    return [name for name in op.device_option.extra_info if name == tag or (tag.endswith(":") and name.startswith(tag))]


def check_supported(op: proto.OperatorDef) -> None:
    """Raise `BuildError` if `op` has a tag that sharded training does not implement."""
    for tag, reason in _UNSUPPORTED_TAGS.items():
        for name in find_tags(op, tag):
            message = f"ShardedTraining does not support the tag {name!r}: {reason}. Remove the tag"
            raise BuildError(append_source_location(op.debug_info, message))
