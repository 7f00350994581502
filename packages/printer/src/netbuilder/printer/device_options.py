"""The device option that each operator needs in source, where it is no longer inside its net."""

from collections import Counter

from netbuilder import proto
from netbuilder.extend.program_ir import RANDOM_STREAM_PREFIX, Origin
from netbuilder.operators import Trait

from .outline import NetOutline, Op, Outline, iter_operators, iter_steps


def resolve_device_options(outline: Outline) -> dict[Origin, proto.DeviceOption]:
    """Return each operator's option, with the device and the random stream that it inherits from enclosing nets."""
    use_counts = Counter(op.origin for op in iter_operators(*outline.parts))
    options: dict[Origin, proto.DeviceOption] = {}

    def resolve_net(net: NetOutline, outer_option: proto.DeviceOption) -> None:
        for op in net.ops:
            option = proto.DeviceOption()
            options[op.origin] = option
            option.CopyFrom(op.proto.device_option)
            _inherit_device(option, net.proto.device_option)
            _inherit_device(option, outer_option)
            _inherit_random_stream(option, op, net, is_repeated=use_counts[op.origin] > 1)
            for inner_net in op.nets.values():
                resolve_net(inner_net, option)

    for net in _list_top_level_nets(outline):
        resolve_net(net, proto.DeviceOption())
    if not any(option.device_type for option in options.values()):
        for option in options.values():
            if not option.extra_info:  # the CPU is the default, and many saved nets repeat that on each operator
                option.ClearField("device_type")
    return options


def _list_top_level_nets(outline: Outline) -> list[NetOutline]:
    steps = iter_steps(*outline.parts)
    children = [*outline.parts, *(child for step in steps for child in (*step.children, step.report_net))]
    return [child for child in children if isinstance(child, NetOutline)]


def _inherit_device(option: proto.DeviceOption, outer_option: proto.DeviceOption) -> None:
    if outer_option.HasField("device_type") and not option.HasField("device_type"):
        option.device_type = outer_option.device_type
        option.device_id = outer_option.device_id


def _inherit_random_stream(option: proto.DeviceOption, op: Op, net: NetOutline, is_repeated: bool) -> None:
    """Name the stream of `op` if it is shared: with the rest of a seeded net, or with other uses of `op` itself."""
    is_named = any(entry.startswith(RANDOM_STREAM_PREFIX) for entry in option.extra_info)
    if not op.has_trait(Trait.USES_RANDOM_STREAM) or is_named:
        return
    if option.HasField("random_seed") and is_repeated:
        option.extra_info.append(RANDOM_STREAM_PREFIX + "/".join(map(str, op.origin)))
    elif not option.HasField("random_seed") and net.proto.device_option.HasField("random_seed"):
        option.random_seed = net.proto.device_option.random_seed
        option.extra_info.append(RANDOM_STREAM_PREFIX + net.proto.name)
