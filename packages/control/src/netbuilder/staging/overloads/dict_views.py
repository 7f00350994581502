"""The views of a dict that the evaluator models."""

import dataclasses
import operator
from typing import Any

from ..errors import Unsupported
from ..interface.recipes import Derived, Recipe
from ..markers import register_stand_in
from ..operands import Operands
from ..session import Session


@register_stand_in
@dataclasses.dataclass(eq=False)
class DictView:
    """The result of `keys()`, `values()` or `items()`."""

    owner: dict[Any, Any]
    name: str
    python_type = type(dict[Any, Any]().keys())

    @property
    def staged_parts(self) -> Any:
        return self.owner

    def read_items(self, session: Session) -> list[Any]:
        holder = session.heap.get_holder(self.owner)
        if holder is None or holder.replacement is not None:
            raise Unsupported(f"{self.name}() is called on a dict whose keys are known only at run time")
        if self.name == "keys":
            return session.heap.read_keys(holder)
        return list(getattr(session.heap.read_items(self.owner), self.name)())

    def build_recipe(self, session: Session, operands: Operands | None) -> Recipe:
        return Derived(operator.methodcaller(self.name), [session.publisher.build_recipe(self.owner, operands)])
