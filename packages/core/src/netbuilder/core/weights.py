"""The ownership of weights by models. Models often share blob names, and `workspace/weights.py` isolates them."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from .net import Net, Program

_ATTRIBUTE_NAME = "weight_claims"


class WeightOwner:
    """The identity of one model. Workspaces keep its weights as long as the model or one of its nets refers to this."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.parameter_names: set[str] = set()
        self.private_workspace: Any = None  # a `Predictor`'s workspace, which saving and exporting read


class WeightClaim(NamedTuple):
    """A net uses the weights of `owner`, and adds the blobs `initialized` to them.

    Without an `owner`, the net only detaches `initialized` from the model that has them, before it overwrites them.
    """

    owner: WeightOwner | None
    initialized: frozenset[str]


def claim_weights(net: Net, owner: WeightOwner | None, initialized: Collection[str] = ()) -> None:
    """Attach a `WeightClaim` to `net`. Clones of the net, and nets that it is appended to, inherit it."""
    net.add_attribute(_ATTRIBUTE_NAME, WeightClaim(owner, frozenset(initialized)))
    Program.any_has_metadata = True  # so that running `net.Proto()` finds the net


def get_weight_claims(nets: Iterable[Net]) -> list[WeightClaim]:
    return list(dict.fromkeys(claim for net in nets for claim in net.get_attributes(_ATTRIBUTE_NAME)))
