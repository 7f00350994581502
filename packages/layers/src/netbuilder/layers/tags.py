"""Tags: labels that select the nets which include a layer, and its placement."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, ClassVar, Self

from netbuilder.extend.runtime import ContextStack


def flatten_tags(tags: Any) -> list[str]:
    """Return a tag, or nested collections of tags, as a new flat list."""
    if isinstance(tags, str):
        return [tags]
    if tags is not None and (isinstance(tags, bytes) or not isinstance(tags, Iterable)):
        raise TypeError(f"a tag must be a string, got {tags!r}")
    return [tag for item in tags or () for tag in flatten_tags(item)]


class TagContext:
    """A list of active tags, outermost first. Within its `with` block it replaces the outer context."""

    def __init__(self, tags: Any = None) -> None:
        self.tags = flatten_tags(tags)

    @staticmethod
    def current() -> "TagContext":
        if not _context_stack.items:  # the root context of this thread
            _context_stack.push(TagContext())
        return _context_stack.items[-1]

    def add_tags(self, tags: Any) -> None:
        self.tags += flatten_tags(tags)

    def remove_tags(self, tags: Any) -> None:
        tags = flatten_tags(tags)
        start = len(self.tags) - len(tags)
        if start < 0 or self.tags[start:] != tags:
            raise AssertionError(f"the active tags {self.tags} do not end with {tags}")
        del self.tags[start:]

    def __enter__(self) -> Self:
        _context_stack.push(self)
        return self

    def __exit__(self, *_: object) -> None:
        _context_stack.pop()


_context_stack = ContextStack[TagContext]()


class Tags:
    """Within this block, or in a function that it decorates, each new layer gets these tags."""

    EXCLUDE_FROM_TRAIN = "exclude_from_train"
    EXCLUDE_FROM_EVAL = "exclude_from_eval"
    EXCLUDE_FROM_PREDICTION = "exclude_from_prediction"
    EXCLUDE_FROM_ACCUMULATE_PRED = "exclude_from_accumulate_pred"
    TRAIN_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]
    EVAL_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_ACCUMULATE_PRED]
    PREDICTION_ONLY: ClassVar = [EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]

    PREPROCESSING = "preprocessing"
    PREDICTION_SCHEMA = "prediction_schema"

    PREFER_GPU = "prefer_gpu"
    CPU_ONLY = "cpu_only"

    HANDLE_AS_SPARSE_LAYER = "handle_as_sparse_layer"
    GRADIENT_FROM_PS = "gradient_from_ps"
    SPARSE_SHARDED = "sparse_sharded"
    SPARSE_DONT_SHARD = "sparse_dont_shard"
    COMPONENT = "component:"
    HOGWILD_DENSE = "hogwild_dense"
    DT_TAGS = (SPARSE_SHARDED, SPARSE_DONT_SHARD, COMPONENT, HOGWILD_DENSE)

    # These are labels for other tools.
    LOCAL = "local"
    EMPTY_TAG = "empty_tag"
    FEATURE_TRANSFORM = "feature_transform"
    FEATURE_TRANSFORM_SCHEMA = "feature_transform_schema"
    PIPELINE = "pipeline:"
    EXTRA_INFO = "extra_info:"

    def __init__(self, tags: Any) -> None:
        self.tags = flatten_tags(tags)
        self._open_blocks: dict[int, list[list[str]]] = {}  # by thread id, the tags of each open block

    def __enter__(self) -> Self:
        tags = flatten_tags(self.tags)
        self._open_blocks.setdefault(threading.get_ident(), []).append(tags)
        TagContext.current().add_tags(tags)
        return self

    def __exit__(self, *_: object) -> None:
        TagContext.current().remove_tags(self._open_blocks[threading.get_ident()].pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"Tags cannot decorate the async function {function!r}; write `with Tags(...):` around its layers"
            )

        @functools.wraps(function)
        def call_with_tags(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = function(*args, **kwargs)
            return self._wrap_generator(result) if inspect.isgenerator(result) else result

        return call_with_tags

    def _wrap_generator(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Delegate to `generator`, with these tags and those of its open blocks active only while it runs."""
        generator_tags = flatten_tags(self.tags)
        resume = generator.send
        argument = None
        while True:
            outer_tags = TagContext.current().tags
            try:
                with TagContext([outer_tags, generator_tags]) as context:
                    item = resume(argument)
            except StopIteration as stop:
                return stop.value
            generator_tags = context.tags[len(outer_tags) :]
            try:
                argument = yield item
                resume = generator.send
            except BaseException as error:
                argument = error
                resume = generator.throw
