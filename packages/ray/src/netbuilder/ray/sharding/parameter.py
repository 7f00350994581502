"""A parameter that is stored on servers."""

import dataclasses
from collections.abc import Sequence

from netbuilder import proto

from . import tags
from .dataflow import OperatorList


@dataclasses.dataclass(eq=False)
class Parameter:
    name: str
    initializer: proto.OperatorDef
    update_ops: OperatorList
    gradient_names: list[str]  # the blobs that its updates need from a trainer
    id_names: list[str]  # if trainers fetch only some of its rows, the blobs with their ids
    servers: Sequence[str] = ()
    gradient_op: proto.OperatorDef | None = None  # the operator with which its servers compute the gradient

    @property
    def message_names(self) -> list[str]:
        """The blobs that a trainer sends to each of its servers."""
        if self.gradient_op is None:
            return self.gradient_names
        op = self.gradient_op
        return [name for name in (*op.input, *self.gradient_names) if name != self.name and name not in op.output]

    @property
    def has_batch_indices(self) -> bool:
        """Whether its sparse gradient indexes a trainer's table of fetched rows, as that of several lookups does."""
        return bool(self.id_names) and set(self.gradient_names).isdisjoint(self.id_names)

    @property
    def shape(self) -> tuple[int, ...]:
        return next((tuple(argument.ints) for argument in self.initializer.arg if argument.name == "shape"), ())

    def find_tags(self, tag: str) -> list[str]:
        return tags.find_tags(self.initializer, tag)
