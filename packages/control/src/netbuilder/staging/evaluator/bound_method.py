"""The evaluator's representation of a bound method."""

import dataclasses
from typing import Any

from ..errors import Unstageable
from ..interface.recipes import Derived, Recipe
from ..markers import register_stand_in
from ..operands import Operands
from ..session import Session


@register_stand_in
@dataclasses.dataclass(eq=False)
class BoundMethod:
    """A method of an array, a container or a Python object, before it is called."""

    owner: Any
    name: str

    @property
    def staged_parts(self) -> Any:
        return (self.owner,)

    def build_recipe(self, session: Session, operands: Operands | None) -> Recipe:
        return Derived(getattr, [session.publisher.build_recipe(part, operands) for part in (self.owner, self.name)])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise Unstageable(f"the method {self.name!r} is called by code outside the evaluator")
