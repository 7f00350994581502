"""Dead code elimination for the nets of a program. It is flow-insensitive: any read keeps every write of a blob."""

from collections import Counter
from collections.abc import Collection, Sequence

from netbuilder.operators import Trait

from ..structured import Body, Branch, Call, Node, map_bodies, walk_nodes


def eliminate_dead_code(
    bodies: Sequence[Body], temporaries: Collection[str], unused_blobs: Collection[str] = ()
) -> list[Body]:
    """Return `bodies` without the calls that cannot fail, or belong to a backward pass, and whose results are dead.

    Args:
        bodies: All the nets that can read `temporaries`, in program order.
        temporaries: The blobs that nothing outside `bodies` reads.
        unused_blobs: Further blobs, for which only a dead Unset is removed.
    """
    read_counts = Counter[str]()
    for node in walk_nodes(*(node for body in bodies for node in body)):
        if isinstance(node, Call):
            read_counts.update(node.reads)
        elif isinstance(node, Branch):
            read_counts[node.condition] += 1

    def is_dead(call: Call) -> bool:
        for blob in call.writes:
            if read_counts[blob]:
                return False
            if not (blob in temporaries or (blob in unused_blobs and call.operator.has_trait(Trait.UNSETS_OUTPUTS))):
                return False
        return call.is_gradient or call.operator.has_trait(Trait.REMOVABLE)

    def sweep_body(body: Body) -> Body:
        # The sweep runs backward, so that it removes a chain of dead calls at once.
        live_nodes: list[Node] = []
        for node in reversed(body):
            if isinstance(node, Call) and is_dead(node):
                read_counts.subtract(node.reads)
            else:
                live_nodes.append(map_bodies(node, sweep_body))
        return tuple(reversed(live_nodes))

    swept_bodies = [sweep_body(body) for body in reversed(bodies)]
    return swept_bodies[::-1]
