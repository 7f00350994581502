"""Renaming of the blobs in the IR of a net."""

import dataclasses
from collections.abc import Callable

from ..structured import Body, Branch, Call, Node, map_bodies


def rename_blobs(body: Body, get_new_name: Callable[[str], str]) -> Body:
    """Return `body` with each blob renamed. The net of a Do has its own names, which stay."""
    return tuple([_rename_node(node, get_new_name) for node in body])


def _rename_node(node: Node, get_new_name: Callable[[str], str]) -> Node:
    if isinstance(node, Call):
        inputs = tuple(map(get_new_name, node.inputs))
        outputs = tuple(map(get_new_name, node.outputs))
        if inputs == node.inputs and outputs == node.outputs:
            return node
        return dataclasses.replace(node, inputs=inputs, outputs=outputs)
    if isinstance(node, Branch):
        node = dataclasses.replace(node, condition=get_new_name(node.condition))
    return map_bodies(node, lambda nested: rename_blobs(nested, get_new_name))
