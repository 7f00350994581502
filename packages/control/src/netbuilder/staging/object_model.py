"""The build-time model of Python objects: run-time values, and the mutable objects that hold them."""

import dataclasses
import types
from typing import Any, Protocol, TypeGuard

import numpy as np

from .decisions import Key, SlotKey
from .interface.accessors import Accessor
from .interface.proxy import Value
from .interface.recipes import Recipe, SharedArray, SharedList, StoredSlot
from .interface.sources import Source
from .markers import register_stand_in
from .thread_state import active
from .versions import Rebinding, Region

CELL_KEY = "cell_contents"
LENGTH_KEY = object()  # stands for the set of keys of a container
UNREAD = object()  # the content of an entry of an existing object that staging has not read, and so has no guard on


class StagedValue(Value):
    """A number, array or object that exists only at run time. Two references to one array are one `StagedValue`."""

    def __init__(self, name: str, emitter: object, regions: tuple[Region, ...]) -> None:
        super().__init__(name)
        self.emitter = emitter  # the emitter that created it; only its identity is used
        self.regions = regions  # those that were open when it was created
        self.creation_point: Any = None  # the position of its defining operator, if known
        self.rebinding: Rebinding | None = None  # set once its blob is reassigned
        self.view: View | None = None
        self.source: Source | None = None  # of an input
        self.shared: SharedArray | None = None  # set once Python code can hold the array
        self.holder: Holder | None = None  # the list, if this is one
        self.replaced: Holder | None = None  # the container that it stands for, as a list or as an object
        self.list_holder: Holder | None = None  # the run-time list that it is a copy of an item of
        self.origin_items: list[Any] = []  # the function and the arguments of the host call that made an object
        self.merged_slot: SlotKey | None = None  # the slot whose value this is, after a control-flow join
        self.origin: StagedValue | None = None  # of such a value: see `recipes.Origin`
        self.may_be_object = False  # at run time it may be None, or any object that is not a tensor
        self.is_foreign = False  # as an array, it may belong to Python code
        self.is_host_result = False
        self.is_exported = False  # a host call has received it, and may have kept it
        self.is_complex = False  # it probably has complex numbers, so each operation on it will be a host call
        self.is_boxed = False  # its blob holds the Python object itself, which compiled code must not copy
        self.object_type: type | None = None  # if it is known to be an object of this type
        self.may_be_unset = False  # it stands for an entry that a host call may have left missing
        self.update_count = 0
        self.is_written = False  # an operator updates it in place
        self.reference_count = 0  # how many variables and containers have held it
        self.aliases: list[StagedValue] = []  # values that alias this one, if they are arrays

    @property
    def label(self) -> str:
        """Its name in messages."""
        return self.source.label if self.source else self.name.rpartition("/")[2]

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> Any:
        return self is other if isinstance(other, StagedValue) and active.session else super().__eq__(other)


@dataclasses.dataclass(eq=False)
class View:
    """How a value is derived from `base`, with which it shares memory in NumPy."""

    base: StagedValue
    op_type: str
    operands: list[StagedValue]
    arguments: dict[str, Any]
    node: Any  # the expression that created it
    is_certain: bool  # otherwise it may turn out to be a scalar or a copy
    update_count: int = 0  # that of the root when the value was last derived
    derived_in: tuple[Region, ...] = ()

    @property
    def root(self) -> StagedValue:
        return self.base.view.root if self.base.view else self.base


def is_structural_tuple(item: Any) -> TypeGuard[tuple[Any, ...]]:
    """Return whether `item` is a tuple or a named tuple, which the evaluator can rebuild from its items."""
    return isinstance(item, tuple) and (type(item) is tuple or hasattr(item, "_fields"))


def is_complex(item: Any) -> bool:
    """Return whether `item` is, or probably is, a complex number, array or dtype."""
    if isinstance(item, StagedValue):
        return item.is_complex
    if isinstance(item, np.ndarray | np.dtype):
        return np.dtype(getattr(item, "dtype", item)).kind == "c"
    return issubclass(item if isinstance(item, type) else type(item), complex | np.complexfloating)


@register_stand_in
@dataclasses.dataclass(eq=False)
class Undetermined:
    """The content of a slot that is one of `candidates`, depending on the path of the run."""

    candidates: list[Any]


@register_stand_in
@dataclasses.dataclass(eq=False)
class Optional:
    """The content of a slot that is None if the run-time `flag` is false, and `item` otherwise."""

    flag: StagedValue
    item: Any


@register_stand_in
@dataclasses.dataclass(eq=False)
class Holder:
    """A list, a dict, a set, the attributes of an object, a module's globals, or one local variable.

    Staging changes only `content`. The real object changes when the program runs.
    """

    key: Key
    label: str
    object_type: type
    content: Any  # for a list, dict or set, the object that the evaluator passes around
    regions: tuple[Region, ...] = ()  # those that were open when it was created
    source: Source | None = None  # of an object that exists before the run
    is_loaded: bool = True  # `content` has an entry for each key of the real object
    recipe: Recipe | None = None  # set once Python code can reach it
    slots: dict[Any, "Slot"] = dataclasses.field(default_factory=dict)
    replacement: StagedValue | None = None  # what stands for it once its structure is dynamic
    shared_list: SharedList | None = None
    growth_loops: list[Region] | None = None  # the loops whose appends made it a run-time list
    has_number_items: bool = False
    is_append_only: bool = True
    merged_into: list["Slot"] = dataclasses.field(default_factory=list)  # slots whose blobs have copies of its items
    is_superseded: bool = False  # a copy of it in such a slot has been mutated instead of it
    is_retained: bool = False  # a host call may have kept it
    is_touched: bool = False
    is_read_only: bool = False  # it is a copy that stands for the `__dict__` of an instance
    reference_count: int = 0  # how many slots have held it
    visible_reference_count: int = 0  # how many of them Python code can see
    read_at: dict[Any, int] = dataclasses.field(default_factory=dict)  # key -> host calls before its latest read

    def get_accessor(self, key: Any) -> Accessor:
        if self.object_type is list:
            return Accessor.INDEX
        if self.object_type is types.CellType:
            return Accessor.CELL
        if self.object_type in (dict, types.ModuleType):
            return Accessor.KEY
        is_member = isinstance(getattr(self.object_type, key, None), types.MemberDescriptorType)
        return Accessor.MEMBER if is_member and self.object_type is not type else Accessor.FIELD

    def get_label(self, key: Any) -> str:
        if self.object_type is types.ModuleType:
            return str(key)
        if self.object_type is types.CellType:
            return self.label
        return f"{self.label}[{key!r}]" if self.object_type in (list, dict) else f"{self.label}.{key}"

    def get_slot(self, key: Any) -> "Slot":
        if key not in self.slots:
            self.slots[key] = Slot(self, key)
        return self.slots[key]


class OpenPromotion(Protocol):
    """The state of a slot in an open region that assigns it. See `promotion.Promotion`."""

    region: Region
    is_assigned: bool
    is_read: bool

    def store_item(self, item: Any) -> Any: ...

    def record_exit(self) -> None: ...


@dataclasses.dataclass(eq=False)
class Slot:
    """A variable, attribute or item.

    If the run may assign it on several paths, or Python code can see it, a number or an array in it is also written to
    its *storage blob*.
    """

    holder: Holder
    key: Any
    storage_blob: str | None = None
    is_storage_current: bool = False
    promotions: list[OpenPromotion] = dataclasses.field(default_factory=list)  # for the open regions that assign it
    stored: StoredSlot | None = None
    may_be_missing: bool = False
    leaf_blobs: list[str] = dataclasses.field(default_factory=list)  # if it holds a structure of numbers and arrays
    origin_blobs: dict[str, str] = dataclasses.field(default_factory=dict)  # see `Layout.tracks_origins`
    flag_blob: str | None = None  # if it may hold None, or be missing, instead of that structure
    fixed_items: list[Any] | None = None  # the parts of that structure that are the same on every path
    origins: list[Holder] = dataclasses.field(default_factory=list)  # the containers that it has been copied from
    tree_holders: list[Holder] = dataclasses.field(default_factory=list)  # those of its current content

    @property
    def slot_key(self) -> SlotKey:
        return self.holder.key, self.key

    @property
    def label(self) -> str:
        return self.holder.get_label(self.key)


@register_stand_in
class Instance:
    """A modelled instance of a user-defined class."""

    def __init__(self, holder: Holder) -> None:
        self.holder = holder

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        assert active.session, "the evaluator's objects do not outlive the build"
        return active.session.call_staged(self, arguments, keywords)
