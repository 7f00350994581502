"""Random numbers. In a region, a NumPy generator only seeds a separate stream, whose state is a blob."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.operators import SAMPLERS, create_state_from_seed
from netbuilder.extend.program_ir import infer_output_types
from netbuilder.extend.values import get_value_type
from netbuilder.operators import Trait, has_trait

from .. import updates
from ..emitter import iterate_values, make_operator
from ..errors import Unsupported
from ..interface.accessors import MISSING
from ..object_model import StagedValue
from ..session import Session
from ..versions import Region, Version
from .numpy_calls import encode_call

_GLOBAL_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]
_CANONICAL_NAMES = {"random_sample": "random", "rand": "random", "randn": "standard_normal", "shuffle": "permutation"}
_DIFFERENTIABLE = ("normal", "uniform", "exponential")  # with respect to their parameters
METHODS = sorted({*SAMPLERS, *_CANONICAL_NAMES})
_STATE_TYPE = get_value_type(create_state_from_seed(0))
_SEED_SIGNATURE = inspect.signature(lambda seed: None)


class RandomStreams:
    """Stages the calls of NumPy generators, and tracks the stream of each in the open regions."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._global: StagedValue | None = None
        self._seeded: dict[StagedValue, StagedValue] = {}  # with a seed, what stands for each existing generator
        self._states: dict[StagedValue, tuple[str, Region | None]] = {}  # the stream, and the region that it lasts for
        self._reseeded: set[StagedValue] = set()  # the generators that a region seeds

    def _close_region(self, region: Region) -> None:
        self._states = {key: entry for key, entry in self._states.items() if entry[1] is not region}

    def call_function(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Return the result of a function of `np.random`, or MISSING if `function` is not one that is staged."""
        session = self._session
        if function is np.random.default_rng or function is np.random.RandomState:
            seeds = [seed for seed in (*arguments, *keywords.values()) if seed is not None]
            call, operands = self._encode_call(function.__name__, _SEED_SIGNATURE, seeds, {}) if seeds else (None, [])
            return self._mark_as_generator(
                session.emitter.emit("PyGenerator", operands, function=function.__name__, call=call), function
            )
        if function is not np.random.seed and getattr(function, "__self__", None) is not _GLOBAL_GENERATOR:
            return MISSING
        if self._global is None:
            self._global = self._create_at_start("global" if session.options.seed is None else "RandomState")
        return self.call_method(self._global, function.__name__, arguments, keywords)

    def _mark_as_generator(self, generator: StagedValue, function: Any) -> StagedValue:
        generator.may_be_object = True
        generator.object_type = (
            np.random.Generator if function in (np.random.default_rng, "default_rng") else np.random.RandomState
        )
        return generator

    def _create_at_start(self, function: str) -> StagedValue:
        emitter = self._session.emitter
        blob = emitter.create_blob("generator")
        emitter.insertions[emitter.start].append(make_operator("PyGenerator", [], [blob], function=function))
        emitter.versions[blob] = Version(blob)
        generator = self._mark_as_generator(emitter.get_value(blob), function)
        generator.regions = ()
        return generator

    def _encode_call(
        self, name: str, signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        arguments, keywords = self._session.heap.read_nested((tuple(arguments), dict(keywords)))
        if any(value.object_type or value.holder for value in iterate_values((arguments, keywords))):
            raise Unsupported(f"an argument of {name}() is a Python object")
        return encode_call(self._session, name, signature, arguments, keywords)

    def call_method(
        self, generator: StagedValue, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """Return the result of a method of a Python object if it is a staged draw, or else raise `Unsupported`."""
        session, emitter = self._session, self._session.emitter
        is_generator = generator.object_type in (np.random.Generator, np.random.RandomState)
        is_staged_method = name in METHODS or (name == "seed" and arguments)
        if not (is_generator and is_staged_method and hasattr(generator.object_type, name)):
            raise Unsupported(f"it calls the method {name!r} of a Python object")
        if generator.source and session.options.seed is not None:
            function = "default_rng" if generator.object_type is np.random.Generator else "RandomState"
            if generator not in self._seeded:
                self._seeded[generator] = self._create_at_start(function)
            generator = self._seeded[generator]
        if name == "seed":
            call, operands = self._encode_call(name, _SEED_SIGNATURE, arguments, keywords)
            emitter.emit("PyGeneratorCall", [generator, *operands], function=name, call=call)
            self._states.pop(generator, None)
            if emitter.regions:
                self._reseeded.add(generator)
            return None
        target: Any = [*arguments, keywords.get("x")][0]
        if name == "shuffle" and not (isinstance(target, StagedValue) and emitter.is_array(target)):
            raise Unsupported("the argument of shuffle() is not a staged array")
        if name in ("rand", "randn") and arguments:  # these take the sizes as separate arguments
            arguments = [tuple(arguments)]
        result = self._emit_draw(generator, name, arguments, keywords)
        if name == "shuffle":
            updates.set_item(session, target, slice(None), result)
            return None
        return result

    def _emit_draw(
        self, generator: StagedValue, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> StagedValue:
        emitter = self._session.emitter
        function = _CANONICAL_NAMES.get(name, name)
        signature = inspect.signature(SAMPLERS[function])
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        call, operands = self._encode_call(name, signature, arguments, keywords)
        if any(
            operand.may_be_object and emitter.is_array(operand) is None and operand.is_foreign for operand in operands
        ):
            raise Unsupported(f"an argument of {name}() may be a Python object")
        inputs, result = [emitter.get_blob(operand) for operand in operands], emitter.create_blob(name)
        is_in_control_flow = any(not region.is_entered_once for region in emitter.regions)
        if is_in_control_flow or (function in _DIFFERENTIABLE and any(map(self._may_need_gradient, operands))):
            state = self._get_state(generator)
            emitter.add_operator(
                make_operator("PyDraw", [state, *inputs], [result, state], function=function, call=call)
            )
        else:
            generator_blob = emitter.get_blob(generator)
            emitter.add_operator(
                make_operator("PyGeneratorCall", [generator_blob, *inputs], [result], function=function, call=call)
            )
            version = emitter.versions[result]
            equivalent = make_operator("PyDraw", ["state", *inputs], [result, "state"], function=function, call=call)
            version.abstract_value = infer_output_types(
                equivalent, [_STATE_TYPE, *(emitter.get_version(x).abstract_value for x in inputs)]
            )[0]
            version.is_exact = all(emitter.get_version(blob).is_exact for blob in inputs)
        return emitter.get_value(result)

    def _may_need_gradient(self, operand: StagedValue) -> bool:
        emitter = self._session.emitter
        tensor_type, tape_entry = emitter.get_tensor_type(operand), emitter.peek_version(operand).tape_entry
        is_literal = tape_entry is not None and has_trait(tape_entry.op, Trait.LITERAL)
        return not is_literal and tensor_type is not None and tensor_type.dtype.kind == "f" and bool(tensor_type.shape)

    def _get_state(self, generator: StagedValue) -> str:
        """Return the blob of a stream that `generator` seeds before the outermost region that it is outside of."""
        emitter = self._session.emitter
        state, region = self._states.get(generator, (None, None))
        if state and region:
            return state
        inner_regions = [x for x in emitter.regions if x not in generator.regions and not x.is_entered_once]
        is_reseeded = generator in self._reseeded
        blob, region = (
            emitter.create_blob("random_state"),
            inner_regions[0] if inner_regions and not is_reseeded else None,
        )
        op = make_operator("PyStreamState", [emitter.get_blob(generator)], [blob])
        if region:
            emitter.insertions[region.entry].append(op)
        else:
            emitter.get_insertion_point().net.append([op])
        depth = region.depth - 1 if region else len(emitter.regions)
        emitter.versions[blob] = Version(blob, abstract_value=_STATE_TYPE, depth=depth, is_exact=True)
        scope = region or (emitter.regions[-1] if emitter.regions else None)
        if scope:
            scope.at_end.append(functools.partial(self._close_region, scope))
        self._states[generator] = blob, scope
        return blob


def get_random_streams(session: Session) -> RandomStreams:
    if RandomStreams not in session.extensions:
        session.extensions[RandomStreams] = RandomStreams(session)
    streams: RandomStreams = session.extensions[RandomStreams]
    return streams
