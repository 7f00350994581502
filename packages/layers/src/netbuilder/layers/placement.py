"""Placement tags, encoded as a device option so that other packages can read them without importing this one."""

from collections.abc import Collection

from netbuilder import proto

from .tags import Tags

_PLACEMENT_TAGS = (
    *Tags.DT_TAGS,
    Tags.HANDLE_AS_SPARSE_LAYER,
    Tags.GRADIENT_FROM_PS,
    Tags.PREFER_GPU,
    Tags.CPU_ONLY,
    Tags.LOCAL,
    Tags.PIPELINE,
    Tags.EXTRA_INFO,
)


def build_device_option(
    layer_name: str, tags: Collection[str], outer_option: proto.DeviceOption | None
) -> proto.DeviceOption | None:
    """Return `outer_option` with the device that `tags` select, and the placement tags and layer in `extra_info`."""
    placement_tags = sorted(filter(_is_placement_tag, tags))
    if not placement_tags:
        return outer_option
    option = proto.DeviceOption()
    if outer_option is not None:
        option.CopyFrom(outer_option)
    if Tags.CPU_ONLY in tags:
        option.device_type = proto.CPU
    elif Tags.PREFER_GPU in tags:
        option.device_type = proto.CUDA
    option.extra_info.extend([*placement_tags, f"layer:{layer_name}"])
    return option


def _is_placement_tag(tag: str) -> bool:
    prefix, colon, _ = tag.partition(":")  # a tag such as "component:users" has an argument after its colon
    return prefix + colon in _PLACEMENT_TAGS
