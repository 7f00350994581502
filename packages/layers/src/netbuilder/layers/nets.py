"""The functions that generate a model's net for each context."""

from contextlib import AbstractContextManager
from typing import Any

from netbuilder import proto
from netbuilder.core import NameScope, Net
from netbuilder.extend.building import PARAMETER_UPDATE_PREFIX, build_context, claim_weights

from .assembly import NetAssembler, get_output_names
from .contexts import CONTEXTS, InstantiationContext
from .errors import make_model_error
from .model import LayerModelHelper
from .parameter import LayerParameter


def generate_predict_net(model: LayerModelHelper, include_tags: Any = None, preprocessed: bool = False) -> Net:
    """Return the serving net, which computes the outputs from the features.

    With `include_tags`, only layers that have one of those tags are included. With `preprocessed`, the input record is
    the output record of `generate_preprocessing_net`. The other generators take the same arguments.
    """
    return NetAssembler(model, InstantiationContext.PREDICTION, include_tags).build_net("predict_net", preprocessed)


def generate_eval_net(model: LayerModelHelper, include_tags: Any = None, preprocessed: bool = False) -> Net:
    """Return the net that computes the outputs and metrics from the features and `trainer_extra_schema`."""
    return NetAssembler(model, InstantiationContext.EVAL, include_tags).build_net("eval_net", preprocessed)


def generate_accumulate_pred_net(model: LayerModelHelper, include_tags: Any = None, preprocessed: bool = False) -> Net:
    """Return a variant of the eval net, for accumulating statistics of the predictions."""
    assembler = NetAssembler(model, InstantiationContext.ACCUMULATE_PRED, include_tags)
    return assembler.build_net("accumulate_pred_net", preprocessed)


def generate_preprocessing_net(
    model: LayerModelHelper, context: str = InstantiationContext.TRAINING, include_tags: Any = None
) -> Net:
    """Return the `PREPROCESSING` layers of `context` as a separate net, which can be the processor of a pipe."""
    if context not in CONTEXTS:
        raise ValueError(f"context must be one of {', '.join(CONTEXTS)}, got {context!r}")
    return NetAssembler(model, context, include_tags).split_preprocessing()


def generate_training_nets_forward_only(
    model: LayerModelHelper, include_tags: Any = None, preprocessed: bool = False
) -> tuple[Net, Net]:
    """Return the net that initializes the parameters, and the training net without gradients and updates."""
    assembler = NetAssembler(model, InstantiationContext.TRAINING, include_tags)
    return assembler.build_init_net(), assembler.build_net("train_net", preprocessed)


def generate_training_nets(
    model: LayerModelHelper, include_tags: Any = None, preprocessed: bool = False
) -> tuple[Net, Net]:
    """Return the net that initializes the parameters and optimizer state, and the net that takes one training step."""
    init_net, net = generate_training_nets_forward_only(model, include_tags, preprocessed)
    losses = [blob for blob in model.loss.field_blobs() if net.BlobIsDefined(blob)]
    if not losses:
        raise make_model_error(
            f"model {model.name!r} has no loss in the training context. Set model.loss, or call model.add_loss, "
            "with the output of a layer that training includes"
        )
    used_names = net.UsedBlobNames()
    params = [param for name, param in model.parameters.items() if name in used_names]
    with NameScope(model.scope.removesuffix("/"), reset=True):
        for param in params:
            if param.regularizer:
                with _use_parameter_context(param):
                    losses += param.regularizer.add_penalties(net, param.parameter)
        gradients = net.AddGradientOperators(losses)
        for param in params:
            if param.parameter in gradients:
                _add_update(model, net, init_net, param, gradients[param.parameter])
    state_names = get_output_names(init_net) & net.UsedBlobNames()  # includes the optimizer state
    claim_weights(init_net, model.weight_owner, state_names - model.builtin_constants)
    return init_net, net


def _use_parameter_context(param: LayerParameter) -> AbstractContextManager[Any]:
    """Return a context in which new operators get the source location and device option of `param`'s layer."""
    device_option = None
    if param.initializer.HasField("device_option"):
        device_option = proto.DeviceOption()
        device_option.CopyFrom(param.initializer.device_option)
    return build_context.override(location=param.initializer.debug_info, device_scope=device_option)


def _add_update(model: LayerModelHelper, net: Net, init_net: Net, param: LayerParameter, gradient: Any) -> None:
    """Add the optimizer step and the constraint of `param`, and mark those operators as its update."""
    start_index = len(net)
    with _use_parameter_context(param):
        optimizer = param.optimizer or model.default_optimizer
        if optimizer is None:
            raise make_model_error(
                f"parameter {param.parameter.name!r} has no optimizer. "
                "Set one, for example model.default_optimizer = AdagradOptimizer(0.1)"
            )
        optimizer(net, init_net, param.parameter, gradient)
        if param.regularizer:
            param.regularizer.add_constraint(net, param.parameter, gradient)
    for op in net.Proto().op[start_index:]:
        op.name = PARAMETER_UPDATE_PREFIX + param.parameter.name
