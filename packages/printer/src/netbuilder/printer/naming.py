"""Choosing the names of blobs in generated source: a Python variable where possible, and otherwise a string."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Collection

from netbuilder.extend.building import NameAllocator
from netbuilder.operators import Trait

from .control_flow import StructuredProgram
from .outline import Op
from .statements import Statement, Step, get_reads, get_writes, iter_accesses, iter_writes, walk_statements

_IMPORTED_NAMES = ("base64", "core", "math", "np", "ops", "proto", "text_format")
_RESERVED_NAMES = frozenset([*dir(builtins), *keyword.kwlist, *_IMPORTED_NAMES])
# `ops.If` and the like are blocks or decorators, so they do not add the operator of that name.
_SHADOWED_OPERATOR_TYPES = ("If", "Python", "While", "Do")
# Their tensor argument is printed as a NumPy literal.
TENSOR_LITERAL_TYPES = ("Constant", "PyExpect")


def requires_proto_text(op: Op) -> bool:
    """Return whether `op` cannot be written as a call of `ops`, so that it is parsed from its text format."""
    if not (op.type.isidentifier() and op.type[0].isupper()) or op.type in _SHADOWED_OPERATOR_TYPES:
        return True
    if op.type in TENSOR_LITERAL_TYPES:
        return False
    return any(arg.HasField("n") or arg.HasField("t") or arg.nets or arg.tensors for arg in op.proto.arg)


class BlobNames:
    """The variable or the string of each blob. Anonymous blobs get generated names on first use."""

    def __init__(self, program: StructuredProgram, captured: Collection[str]) -> None:
        blobs = dict.fromkeys(iter_accesses(program.body))
        self.anonymous_blobs = program.temporaries | set(captured)
        string_blobs = self._choose_string_blobs(program.body, blobs)
        self.generated_variables: set[str] = set()
        self._allocator = NameAllocator()
        self._allocator.used_names |= _RESERVED_NAMES | (blobs.keys() - self.anonymous_blobs)
        self._variable_blobs = blobs.keys() - string_blobs
        self._variables = {blob: blob for blob in self._variable_blobs - self.anonymous_blobs}
        self._strings = {blob: blob for blob in string_blobs - self.anonymous_blobs}
        self.live_in_variables = self._find_live_in_variables(program.body)

    def _choose_string_blobs(self, body: list[Statement], blobs: Collection[str]) -> set[str]:
        """Return the blobs that cannot be variables. Those of unparsed operators also stop being anonymous."""
        statements = list(walk_statements(body))
        ops = [statement for statement in statements if isinstance(statement, Op)]
        candidates = set(iter_writes(body))
        candidates.update(name for op in ops if op.has_trait(Trait.STAGED) for name in op.inputs)
        string_blobs = {
            blob
            for blob in blobs
            if blob not in self.anonymous_blobs and not (blob in candidates and _is_valid_variable_name(blob))
        }
        string_blobs.update(iter_accesses(statement for statement in statements if isinstance(statement, Step)))
        for op in ops:
            if requires_proto_text(op):
                string_blobs.update(op.inputs, op.outputs)
                self.anonymous_blobs.difference_update(op.inputs, op.outputs)
            else:
                string_blobs.update(_list_string_operands(op))

        # The outputs of one operator are either all variables or all strings.
        while True:
            output_sets = (set(op.outputs) for op in ops if not string_blobs.isdisjoint(op.outputs))
            mixed_outputs = set().union(*output_sets) - string_blobs
            if not mixed_outputs:
                return string_blobs
            string_blobs |= mixed_outputs

    def _find_live_in_variables(self, body: list[Statement]) -> list[str]:
        """Return the variables that may keep their value from before the program, and so must be bound first."""
        live_in_variables: list[str] = []
        seen_blobs: set[str] = set()
        for top_level_statement in body:
            for statement in walk_statements([top_level_statement]):
                blobs = list(get_reads(statement))
                writes_unconditionally = statement is top_level_statement and isinstance(statement, Op)
                if not writes_unconditionally:
                    blobs += get_writes(statement)
                new_blobs = (blob for blob in dict.fromkeys(blobs) if blob not in seen_blobs)
                live_in_variables += [blob for blob in new_blobs if blob in self._variables]
                seen_blobs.update(get_reads(statement), get_writes(statement))
        return live_in_variables

    def get_variable(self, blob: str) -> str | None:
        """Return the variable of `blob`, or None if it is named by a string."""
        if blob in self._variable_blobs and blob not in self._variables:
            self._variables[blob] = self.generate_variable(blob)
            self.generated_variables.add(self._variables[blob])
        return self._variables.get(blob)

    def get_string(self, blob: str) -> str:
        """Return the name of `blob` in the rebuilt program."""
        if blob not in self._strings:
            self._strings[blob] = self._allocator.make_unique(f"local/{self.generate_variable(blob)}")
        return self._strings[blob]

    def generate_variable(self, hint: str) -> str:
        """Return an unused snake_case identifier that resembles the blob name `hint`."""
        unscoped_name = hint.partition(" of ")[0].rpartition("/")[2]  # " of " follows a local blob of a `Do`
        identifier = re.sub(r"\W+", "_", unscoped_name, flags=re.ASCII)
        stem = re.sub(r"(_\d+)+$", "", identifier)
        if not stem[:1].isalpha():
            return self._allocator.make_unique("blob")
        return self._allocator.make_unique(re.sub("(?<=[a-z])(?=[A-Z])", "_", stem).lower())


def _list_string_operands(op: Op) -> tuple[str, ...]:
    """Return the blobs of `op` that must be named by strings, because it does not simply compute on their values."""
    definition = op.definition
    if definition is None or (definition.traceable and definition.takes != "unset"):
        return ()
    if op.type in ("PyKeep", "PyUnshared"):
        return ()
    return op.outputs if op.type == "PyPrint" else op.inputs + op.outputs


def _is_valid_variable_name(name: str) -> bool:
    is_normalized = unicodedata.normalize("NFKC", name) == name  # Python normalizes identifiers
    return name.isidentifier() and is_normalized and name not in _RESERVED_NAMES and not name.startswith("_")
