"""`ops.Else` and `ops.Condition` in staged code, where blobs are never local and so all blocks are steps."""

from netbuilder.builders import Block, NetBuilder, make_build_error
from netbuilder.builders.blocks import If, Loop
from netbuilder.builders.net_blocks import get_last_output
from netbuilder.core import BlobReference


def create_else_block(builder: NetBuilder, name: str | None) -> If:
    """Return the else branch of the last child of `builder`."""
    branch = builder.get_last_child()
    if not isinstance(branch, If):
        raise make_build_error("ops.Else must directly follow an ops.IfNet")
    return branch.Else(name)


class Condition(Block):
    """Stops the enclosing loop unless the output of this block's last operator is true."""

    def prepare_parent(self) -> None:
        if not isinstance(self.parent, Loop):
            raise make_build_error("ops.Condition must be the first block of an ops.WhileNet")

    def attach_to_parent(self) -> None:
        condition_blob = BlobReference(get_last_output(self))
        self.parent.add(self)
        self.parent.stop_if(self.parent.current_net().Not(condition_blob))
