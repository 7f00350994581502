"""Recipes: how to build, from the current blobs, the Python object that a staged value stands for."""

import dataclasses
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, Protocol

import numpy as np

from netbuilder.extend.values import BlobSlot

from .accessors import MISSING, Accessor


class RecipeContext(Protocol):
    """The state of a run from which recipes build objects."""

    objects: list[Any]  # by source index
    cells: dict[str, BlobSlot]
    derived: dict["Derived", tuple[list[Any], Any]]  # the parts and the result of the latest build
    allocated: dict["Allocation", Any]

    @property
    def arrays_by_token(self) -> MutableMapping[int, Any]: ...

    def export_operand(self, value: Any, is_foreign: bool) -> Any: ...

    def export_blob(self, blob: str) -> Any: ...

    def get_owner(self, shared: "SharedArray") -> Any: ...

    def overwrite_owner(self, owner: Any, array: Any) -> None: ...

    def write_back_list(self, shared: "SharedList") -> Any: ...

    def add_allocation(self, recipe: "Allocation", holder: Any) -> Any: ...


class Recipe:
    """Describes how to build the Python object that a staged value stands for."""

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        """Return the object, or MISSING if a blob has no value. `operands` are the inputs of the host call, if any."""
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Constant(Recipe):
    value: Any

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return self.value


@dataclasses.dataclass(eq=False)
class SourceObject(Recipe):
    """An object that existed before the run."""

    source_index: int

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return context.objects[self.source_index]


@dataclasses.dataclass(eq=False)
class Operand(Recipe):
    """An input of the operator of a host call."""

    index: int
    is_foreign: bool  # it may be an array that Python code has already

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return context.export_operand(operands[self.index], self.is_foreign)


@dataclasses.dataclass(eq=False)
class BlobValue(Recipe):
    """The current value of a blob."""

    blob: str

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return context.export_blob(self.blob)


@dataclasses.dataclass(eq=False)
class SharedArray(Recipe):
    """An array that keeps its identity while the program updates it.

    It is in the last of `blobs` that has a value: it moves to another when its variable is assigned again.
    """

    blobs: list[str]
    source_index: int | None = None  # None if the program creates it
    is_written: bool = False
    is_moving: bool = False  # see `Interface.moving_blobs`

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return context.get_owner(self)


@dataclasses.dataclass(eq=False)
class SharedList(Recipe):
    """A list whose items are in a blob, as a `TensorList` or as the list itself."""

    blob: str
    container: Recipe  # the list object
    is_append_only: bool = True
    is_read: bool = False  # if not, the blob of an existing list holds only the new items

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return context.write_back_list(self)


@dataclasses.dataclass(eq=False)
class Derived(Recipe):
    """`function(*parts)`. A result that `is_immutable` is reused for as long as its parts are the same objects."""

    function: Callable[..., Any]
    parts: Sequence[Recipe]
    is_immutable: bool = False

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        parts = [part.build_object(context, operands) for part in self.parts]
        for part in parts:
            if part is MISSING:
                return MISSING
        if not self.is_immutable:
            return self.function(*parts)
        previous = context.derived.get(self)
        if previous is None or any(old is not new for old, new in zip(previous[0], parts, strict=True)):
            previous = context.derived[self] = parts, self.function(*parts)
        return previous[1]


@dataclasses.dataclass(eq=False)
class Choice(Recipe):
    """`item if flag else None`."""

    flag: Recipe
    item: Recipe

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        return self.item.build_object(context, operands) if self.flag.build_object(context, operands) else None


@dataclasses.dataclass(eq=False)
class Origin(Recipe):
    """An array whose identity depends on the path of the run. Compiled code copies arrays, so it keeps an `index`.

    That is a position in `arrays`; or -1 if the array is in one blob only; or else a token, which is equal for all the
    blobs that hold the array.
    """

    index: Recipe
    arrays: Sequence[SharedArray]
    fallback: Recipe

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        index = self.index.build_object(context, operands)
        if index is not MISSING and index >= 0:
            owner = self.arrays[index].build_object(context, operands)
            if self.arrays[index].is_moving and (array := self.fallback.build_object(context, operands)) is not owner:
                context.overwrite_owner(owner, array)
            return owner
        array = self.fallback.build_object(context, operands)
        if index is MISSING or index == -1 or type(array) is not np.ndarray:
            return array
        earlier = context.arrays_by_token.get(index)
        if earlier is array or (earlier is not None and np.array_equal(earlier, array, equal_nan=True)):
            return earlier
        context.arrays_by_token[index] = array  # if there is an earlier one, an update has replaced it
        return array


@dataclasses.dataclass(eq=False)
class Allocation(Recipe):
    """A mutable object that the program creates. Later assignments to its entries are `StoredSlot`s.

    The program unsets the blob `marker`, if there is one, each time that it creates the object again.
    """

    create: Callable[[], Any]
    entries: list[tuple[Accessor, Any, Recipe]] = dataclasses.field(default_factory=list)
    marker: str | None = None
    follows_blobs: bool = False  # the blobs of its entries may get new arrays, which stand for updates in place

    def build_object(self, context: RecipeContext, operands: Sequence[Any]) -> Any:
        marker = context.cells[self.marker] if self.marker else None
        is_current = self in context.allocated and not (marker and marker.value is None)
        if is_current and not self.follows_blobs:
            return context.allocated[self]
        holder = context.allocated[self] if is_current else context.add_allocation(self, self.create())
        if marker:
            marker.value = True
        for accessor, key, recipe in self.entries:
            if (value := recipe.build_object(context, operands)) is not MISSING:
                accessor.write_entry(holder, key, value)
        return holder


@dataclasses.dataclass(eq=False)
class StoredSlot:
    """A variable, attribute or item that the program assigns.

    The blob `selector` has the index in `recipes` of its latest value. Without one, there is a single recipe.
    """

    holder: Recipe
    accessor: Accessor
    key: Any
    recipes: list[Recipe] = dataclasses.field(default_factory=list)
    selector: str | None = None

    def write_back(self, context: RecipeContext, published: dict["StoredSlot", tuple[Any, Any]]) -> None:
        """Assign the latest value, unless `published` has it, with its holder, from an earlier write-back."""
        index = 0 if self.selector is None else context.cells[self.selector].value
        if index is None:
            return
        recipe = self.recipes[index]
        value = recipe.build_object(context, ())
        if value is MISSING and recipe is not DELETED:
            return
        holder, previous = self.holder.build_object(context, ()), published.get(self)
        if previous is None or previous[0] is not holder or previous[1] is not value:
            self.accessor.write_entry(holder, self.key, value)
            published[self] = holder, value


class _NoRun:
    """Stands for the context where a recipe is made of constants and operands only."""

    @staticmethod
    def export_operand(value: Any, is_foreign: bool) -> Any:
        return value

    def __getattr__(self, name: str) -> Any:
        raise LookupError(f"the recipe requires {name!r}, which exists only during a run")


def evaluate_without_run(recipe: Recipe, operands: Sequence[Any]) -> Any:
    return recipe.build_object(_NoRun(), operands)


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


DELETED = Constant(MISSING)
