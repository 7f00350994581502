"""The inspector's panel for a model: its nets side by side, with the cause of each difference."""

from collections.abc import Collection, Mapping, Sequence

from netbuilder import proto
from netbuilder.core import NamingContext, Net
from netbuilder.errors import BuildError
from netbuilder.hooks import Panel

from .assembly import NetAssembler
from .contexts import EXCLUSION_TAGS, InstantiationContext
from .layer import ModelLayer
from .model import LayerModelHelper
from .tags import Tags

_CONTEXT_TITLES = {
    InstantiationContext.TRAINING: "Training",
    InstantiationContext.EVAL: "Evaluation",
    InstantiationContext.PREDICTION: "Prediction",
}


def build_contexts_panel(model: LayerModelHelper) -> Panel:
    nets_by_context: dict[str, dict[ModelLayer, Net]] = {}
    errors = []
    for context, title in _CONTEXT_TITLES.items():
        try:
            with NamingContext():
                nets_by_context[context] = NetAssembler(model, context, None).layer_nets
        except BuildError as error:
            errors.append(f"{title} has no net: {error}")

    rows = []
    for layer in model.layers:
        operators = {context: nets[layer].Proto().op for context, nets in nets_by_context.items() if layer in nets}
        rows.append(_build_row(layer, nets_by_context.keys(), operators))
    header = ["Layer", *(_CONTEXT_TITLES[context] for context in nets_by_context), "Differs by"]
    return Panel("Contexts", header, rows, "\n".join(errors))


def _build_row(
    layer: ModelLayer, contexts: Collection[str], operators: Mapping[str, Sequence[proto.OperatorDef]]
) -> list[str]:
    """Return the cells for `layer`. `operators` has its operators in each context that includes it."""
    variants = {tuple(map(_format_operator, ops)) for ops in operators.values()}
    depends_on_context = len(variants) > 1
    cells = []
    causes = []
    for context in contexts:
        if context in operators:
            cells.append(
                "\n".join(_format_operator(op) if depends_on_context else op.type for op in operators[context])
            )
        else:
            cells.append("—")
            tag = EXCLUSION_TAGS[context]
            causes.append(tag if tag in layer.tags else Tags.PREDICTION_SCHEMA)
    if depends_on_context:
        causes.append(f"{type(layer).__name__} depends on the context")
    return [layer.name, *cells, "\n".join(causes)]


def _format_operator(op: proto.OperatorDef) -> str:
    flags = [f"is_test={argument.i}" for argument in op.arg if argument.name == "is_test"]
    return f"{op.type}({', '.join([*op.input, *flags])})"
