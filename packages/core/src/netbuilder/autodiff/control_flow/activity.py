"""Activity analysis.

A blob needs an adjoint if it is both *varied* (it depends on an input) and *useful* (it affects a result).
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from netbuilder.operators import Trait
from netbuilder.program_ir.analysis.type_inference import infer_call_types
from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.structured import Call, Node, walk_calls
from netbuilder.values import ValueType, get_value_type


def is_discrete(abstract_value: Any) -> bool:
    """Return whether `abstract_value` is known to be an integer, a bool, or a tensor of anything but floats."""
    if isinstance(abstract_value, ValueType):
        return len(abstract_value.parts) == 1 and abstract_value.parts[0].dtype.kind != "f"
    return isinstance(abstract_value, int | np.integer)


class ActivityAnalysis:
    """The dependences between the blobs of `root`. It is flow-insensitive, so it may find paths that do not exist.

    Args:
        root: A block, a loop or a branch.
        input_types: The abstract value of each blob that has a value before `root`.
        local_blobs: The blobs that have no value before `root`, and that nothing overwrites after it.
    """

    def __init__(self, root: Node, input_types: Mapping[str, Any], local_blobs: Collection[str]) -> None:
        self.root = root
        self.calls = list(walk_calls(root))
        self.use_defs = compute_use_defs([root])
        self._input_types = input_types
        self._local_blobs = local_blobs

    def find_varied(self, inputs: Iterable[str]) -> set[str]:
        """Return `inputs` and the blobs that depend on them differentiably."""
        return _find_reachable(inputs, self._dependents)

    def find_useful(self, outputs: Iterable[str]) -> set[str]:
        """Return `outputs` and the blobs on which they depend differentiably."""
        return _find_reachable(outputs, self._dependencies)

    @functools.cached_property
    def constants(self) -> set[str]:
        """The local blobs whose only writer is a literal, and which therefore keep their values."""
        write_counts = Counter(blob for call in self.calls for blob in call.writes)
        literals = (call.outputs[0] for call in self.calls if call.operator.has_trait(Trait.LITERAL))
        return {blob for blob in literals if write_counts[blob] == 1 and blob in self._local_blobs}

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """The abstract value of each blob at the fixed point. A blob that may ever hold floats is not discrete."""
        types = {blob: self._widen_variable(blob, value) for blob, value in self._input_types.items()}
        float_blobs = {blob for blob in self.use_defs.exposed_reads if blob in types and not is_discrete(types[blob])}
        while True:
            previous_count = len(float_blobs)
            for call in self.calls:
                if not call.operator.has_trait(Trait.UNSETS_OUTPUTS):
                    self._update_types(call, types, float_blobs)
            if len(float_blobs) == previous_count:
                return types

    def _update_types(self, call: Call, types: dict[str, Any], float_blobs: set[str]) -> None:
        results = infer_call_types(call, [types.get(blob) for blob in call.inputs])
        for blob, result in zip(call.outputs, results, strict=True):
            if not is_discrete(result):
                float_blobs.add(blob)
            elif blob in float_blobs:
                continue
            types[blob] = self._widen_variable(blob, result)

    def _widen_variable(self, blob: str, abstract_value: Any) -> Any:
        """Return the type of a known number, if `blob` may hold other numbers in other iterations."""
        is_variable = blob in self.use_defs.writes and blob not in self.constants
        if is_variable and isinstance(abstract_value, int | float):
            return get_value_type(abstract_value)
        return abstract_value

    @functools.cached_property
    def _dependencies(self) -> dict[str, set[str]]:
        dependencies: dict[str, set[str]] = defaultdict(set)
        for call in self.calls:
            if call.operator.gradient == "none":
                continue
            for output in call.outputs:
                if not is_discrete(self.types.get(output)):
                    dependencies[output].update(call.inputs)
        return dependencies

    @functools.cached_property
    def _dependents(self) -> dict[str, set[str]]:
        dependents: dict[str, set[str]] = defaultdict(set)
        for output, inputs in self._dependencies.items():
            for blob in inputs:
                dependents[blob].add(output)
        return dependents


def _find_reachable(sources: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    reachable: set[str] = set()
    pending = list(sources)
    while pending:
        blob = pending.pop()
        if blob not in reachable:
            reachable.add(blob)
            pending.extend(edges.get(blob, ()))
    return reachable
