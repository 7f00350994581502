"""The state of a displayed graph: its expanded groups, its types, and its SVG."""

import re
from collections.abc import Collection, Iterable

from markupsafe import Markup

from netbuilder import proto
from netbuilder.extend.runtime import read_blob_types
from netbuilder.extend.values import ValueType, get_value_type
from netbuilder.printer import Graph, Node, Op, render_svg

from .inspection import Inspection
from .markup import format_operator_indices, join_markup, render_element
from .tensors import OmittedValue

_INITIAL_NODE_COUNT = 36
_MAX_OPERATORS_SHOWN_IN_DETAIL = 12
_DEVICE_COLOR_COUNT = 6  # see static/graph.css


class GraphView:
    def __init__(self, inspection: Inspection) -> None:
        self.graph = Graph(inspection.outline)
        self._inspection = inspection
        is_pipeline = any(node.kind == "stage" for node in self.graph.nodes.values())
        is_small = len(self.graph.root.list_operators()) <= _MAX_OPERATORS_SHOWN_IN_DETAIL
        self._expanded_groups = self.graph.choose_expanded_groups(_INITIAL_NODE_COUNT, is_small and not is_pipeline)
        self._revealed_groups: set[Node] = set()  # expanded only until another node is revealed
        self._blob_types: dict[str, ValueType] | None = None
        self._html = Markup()
        self._rendered_groups: set[Node] | None = None  # those of `_html`, or None if its types are outdated

    # Groups

    def toggle_group(self, node_id: str) -> None:
        """Expand or collapse a group. For an operator's node, collapse the group that contains it."""
        node = self.graph.nodes[node_id]
        group = node if node.children or not node.parent else node.parent
        if group is not self.graph.root:
            self._expanded_groups = self._get_open_groups() ^ {group}
            self._revealed_groups = set()

    def collapse_all(self) -> None:
        self._expanded_groups = {self.graph.root}
        self._revealed_groups = set()

    def reveal_nodes(self, nodes: Iterable[Node]) -> None:
        self._revealed_groups = {group for node in nodes for group in node.list_ancestors()}

    def reveal_operators(self, indices: Collection[int]) -> None:
        operator_nodes = (node for node in self.graph.nodes.values() if node.op)
        self.reveal_nodes(node for node in operator_nodes if not set(indices).isdisjoint(self.list_indices(node)))

    def list_indices(self, node: Node) -> list[int]:
        """Return the indices of the operators that `node` represents."""
        return self._inspection.get_operator_indices(op.origin for op in node.list_operators())

    def find_visible_node(self, node: Node) -> Node:
        return node.find_visible_node(self._get_open_groups())

    def _get_open_groups(self) -> set[Node]:
        return self._expanded_groups | self._revealed_groups

    # Rendering

    def update_types(self) -> None:
        """Infer the types again if those of the blobs have changed."""
        blob_types = read_displayed_types(self._inspection, self.graph.blob_names)
        if self._blob_types is not None:
            # A layout takes long, so sizes that change during a run are not followed until it pauses or ends.
            has_new_blobs = not blob_types.keys() <= self._blob_types.keys()
            if blob_types == self._blob_types or (self._inspection.status == "running" and not has_new_blobs):
                return
        self._blob_types = blob_types
        self.graph.infer_types(blob_types)
        self._rendered_groups = None

    def render_html(self) -> Markup:
        open_groups = self._get_open_groups()
        if open_groups != self._rendered_groups:
            device_colors = assign_device_colors(self._inspection)
            svg = render_svg(self.graph, open_groups)
            svg = re.sub(r'<g id="(n\d+)"', lambda match: self._format_start_tag(match[1], device_colors), svg)
            svg = re.sub(r"<title>.*?</title>", "", svg)
            legend = [render_element("span", device, data_device=color) for device, color in device_colors.items()]
            self._html = join_markup(Markup(svg), render_element("div", legend, class_="legend"))
            self._rendered_groups = open_groups
        return self._html

    def _format_start_tag(self, node_id: str, device_colors: dict[str, int]) -> str:
        """Return the unterminated start tag of a node's SVG group, with the attributes that the browser code uses."""
        node = self.graph.nodes[node_id]
        colors = {device_colors[describe_device(op)] for op in node.list_operators()}
        element = render_element(
            "g",
            data_node=node.id,
            data_key=node.id,
            tabindex=0,
            role="button",
            aria_label=node.title,
            data_ops=format_operator_indices(self.list_indices(node)),
            data_blob=node.blobs[0] if node.kind == "input" else None,
            data_device=colors.pop() if len(colors) == 1 else None,
        )
        return str(element).removesuffix("></g>")


def read_displayed_types(inspection: Inspection, names: Iterable[str]) -> dict[str, ValueType]:
    """Return the types of the values that the inspector displays for the blobs `names`."""
    snapshot = inspection.replayed_values or inspection.recorded_values
    if snapshot is None:
        return read_blob_types(inspection.workspace, names)  # this copies nothing from a device
    values = {name: snapshot.get_value(name) for name in names}
    return {
        name: value.value_type if isinstance(value, OmittedValue) else get_value_type(value)
        for name, value in values.items()
        if value is not None
    }


def assign_device_colors(inspection: Inspection) -> dict[str, int]:
    devices = dict.fromkeys(map(describe_device, inspection.operators))
    return {device: index % _DEVICE_COLOR_COUNT for index, device in enumerate(devices)}


def describe_device(op: Op) -> str:
    option = op.proto.device_option
    device = "CPU" if option.device_type == proto.CPU else f"GPU {option.device_id}"
    return f"{device} on {option.node_name}" if option.node_name else device
