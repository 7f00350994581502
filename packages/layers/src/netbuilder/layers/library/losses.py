"""Losses. Each takes a Struct; those that have a `label` also take an optional `weight` for each row."""

from typing import Any

import numpy as np

from netbuilder.core import BlobReference, DataType, Net
from netbuilder.schema import List, Scalar, Struct

from ..layer import NUMERIC_KINDS, Model, ModelLayer
from ..tags import Tags

_MAX_FLOAT32_EXPONENT = 88.0  # exp of a larger value overflows


def _convert_target(net: Net, column: Scalar, shape_source: Any = None) -> Any:
    """Return `column` as float32 without a gradient, in the shape of `shape_source` or else as a vector."""
    blob = net.StopGradient(column())
    if column.dtype.base != np.float32:
        blob = net.Cast(blob, to=DataType.FLOAT)
    return net.FlattenToVec(blob) if shape_source is None else net.ResizeLike([blob, shape_source])


def _convert_class_labels(net: Net, labels: Scalar) -> Any:
    """Return `labels` as an int32 vector without a gradient."""
    return net.FlattenToVec(net.StopGradient(net.Cast(labels(), to=DataType.INT32)))


class _Loss(ModelLayer):
    default_tags: tuple[str, ...] = (Tags.EXCLUDE_FROM_PREDICTION,)
    weight: Scalar | None = None

    def _create_scalar_output(self, name: str) -> Scalar:
        column = self.new_column(np.float32, name)
        self.model.types.set_blob_type(column, np.float32, ())
        return column

    def _reduce_losses(self, net: Net, losses: BlobReference, average: bool = True) -> None:
        """Write the weighted mean of `losses` to the output, or their weighted sum unless `average`."""
        if self.weight is not None:
            losses = net.Mul([losses, _convert_target(net, self.weight)])
        add_reduction = net.AveragedLoss if average else net.ReduceFrontSum
        add_reduction(losses, self.output_schema())


class _PointwiseLoss(_Loss):
    """A loss that compares each row's prediction with its label."""

    def _bind_fields(self, prediction_path: str, output_name: str = "output") -> None:
        self.prediction = self.column(prediction_path)
        self.label = self.column("label", NUMERIC_KINDS)
        self.weight = self._get_optional_column("weight")
        self.output_schema = self._create_scalar_output(output_name)

    def _get_optional_column(self, path: str) -> Scalar | None:
        return self.column(path, NUMERIC_KINDS) if path in self.input_record else None

    def _align_operands(self, net: Net) -> list[Any]:
        """Return the predictions and the labels, as matrices of one shape."""
        predictions = net.Flatten(self.prediction())
        return [predictions, _convert_target(net, self.label, predictions)]


class BatchLRLoss(_PointwiseLoss):
    """The cross entropy of `sigmoid(logit)` with `label`. The options apply in this order:

    - `pos_label_target` and `neg_label_target` replace labels above and below 0.5.
    - `focal_gamma` weights each row by the probability of the wrong class to that power.
    - `task_gamma` weights the loss by `max(task_gamma ** step_count, task_gamma_lb)`.
    - `jsd_weight` mixes in the Jensen-Shannon divergence; `homotopy_weighting` raises that weight slowly from 0.
    - A field `log_variance` makes it `(exp(-log_variance) * loss + uncertainty_penalty * log_variance) / 2`.

    The probabilities come from the field `prediction`, if there is one.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "batch_lr_loss",
        average_loss: bool = True,
        jsd_weight: float = 0.0,
        pos_label_target: float = 1.0,
        neg_label_target: float = 0.0,
        homotopy_weighting: bool = False,
        log_D_trick: bool = False,
        unjoined_lr_loss: bool = False,
        uncertainty_penalty: float = 1.0,
        focal_gamma: float = 0.0,
        stop_grad_in_focal_factor: bool = False,
        task_gamma: float = 1.0,
        task_gamma_lb: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields("logit")
        if not 0 <= jsd_weight <= 1:
            self.raise_error(f"jsd_weight must be in [0, 1], got {jsd_weight}")
        if not 0 < task_gamma <= 1:
            self.raise_error(f"task_gamma must be in (0, 1], got {task_gamma}")
        if not 0 <= neg_label_target <= pos_label_target <= 1:
            self.raise_error(
                "expected 0 <= neg_label_target <= pos_label_target <= 1, "
                f"got {neg_label_target} and {pos_label_target}"
            )
        self.average_loss = average_loss
        self.neg_label_target = float(neg_label_target)
        self.pos_label_target = float(pos_label_target)
        self.cross_entropy_arguments: dict[str, Any] = {
            "log_D_trick": log_D_trick,
            "unjoined_lr_loss": unjoined_lr_loss,
        }
        self.focal_gamma = float(focal_gamma)
        self.stop_grad_in_focal_factor = stop_grad_in_focal_factor
        self.task_gamma = float(task_gamma)
        self.task_gamma_lb = float(task_gamma_lb)
        self.jsd_weight = jsd_weight
        self.homotopy_weighting = homotopy_weighting
        self.uncertainty_penalty = float(uncertainty_penalty)
        self.probabilities = self._get_optional_column("prediction")
        self.log_variance = self._get_optional_column("log_variance")
        self.step_counter = None
        if homotopy_weighting or task_gamma != 1:
            self.step_counter = self.create_param("steps", [], ("ConstantFill", {"value": 0}), model.NoOptim)

    def add_train_ops(self, net: Net) -> None:
        if self.step_counter is not None:
            net.Iter(self.step_counter, self.step_counter)
        self.add_ops(net)

    def add_ops(self, net: Net) -> None:
        logits, labels = self._align_operands(net)
        if (self.neg_label_target, self.pos_label_target) != (0, 1):
            labels = net.StumpFunc(
                labels, threshold=0.5, low_value=self.neg_label_target, high_value=self.pos_label_target
            )
        losses = net.SigmoidCrossEntropyWithLogits([logits, labels], **self.cross_entropy_arguments)

        uses_jsd = self.jsd_weight or self.homotopy_weighting
        if self.focal_gamma or uses_jsd:
            probabilities = net.FlattenToVec(
                net.Sigmoid(logits) if self.probabilities is None else self.probabilities()
            )
            targets = net.FlattenToVec(labels)
        if self.focal_gamma:
            losses = net.Mul([losses, self._compute_focal_factor(net, probabilities, targets)])
        if self.task_gamma != 1:
            decay = net.LearningRate(self.step_counter, base_lr=1.0, policy="exp", gamma=self.task_gamma)
            losses = net.Mul([losses, net.Clip(decay, min=self.task_gamma_lb)])
        if uses_jsd:
            losses = self._mix_in_jsd(net, losses, probabilities, targets)
        if self.log_variance is not None:
            losses = self._apply_uncertainty(net, losses, self.log_variance)
        self._reduce_losses(net, losses, self.average_loss)

    def _compute_focal_factor(self, net: Net, probabilities: Any, targets: Any) -> Any:
        """Return `(p + y - 2 * p * y) ** focal_gamma`, for probabilities `p` and targets `y`."""
        operands = [probabilities, targets]
        error_probabilities = net.Sub([net.Add(operands), net.Scale(net.Mul(operands), scale=2.0)])
        factor = net.Pow(error_probabilities, exponent=self.focal_gamma)
        return net.StopGradient(factor) if self.stop_grad_in_focal_factor else factor

    def _mix_in_jsd(self, net: Net, losses: Any, probabilities: Any, targets: Any) -> Any:
        if self.homotopy_weighting:
            loss_weight = net.LearningRate(self.step_counter, base_lr=1.0, policy="inv", gamma=1e-6, power=0.1)
        else:
            loss_weight = net.Const(1.0 - self.jsd_weight)
        divergences = net.BernoulliJSD([probabilities, targets])
        divergence_weight = net.Sub([net.Const(1.0), loss_weight])
        return net.WeightedSum([losses, loss_weight, divergences, divergence_weight])

    def _apply_uncertainty(self, net: Net, losses: Any, column: Scalar) -> Any:
        log_variance = net.FlattenToVec(net.Cast(column(), to=DataType.FLOAT))
        precision = net.Exp(net.Clip(net.Negative(log_variance), max=_MAX_FLOAT32_EXPONENT))
        scaled_losses = net.Mul([losses, precision])
        return net.WeightedSum([scaled_losses, net.Const(0.5), log_variance, net.Const(self.uncertainty_penalty / 2)])


class BatchSigmoidCrossEntropyLoss(_PointwiseLoss):
    """The mean cross entropy of `sigmoid(prediction)` with `label`, for several binary labels in each row."""

    def __init__(
        self, model: Model, input_record: Any, name: str = "batch_sigmoid_cross_entropy_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields("prediction", output_name="loss")

    def add_ops(self, net: Net) -> None:
        self._reduce_losses(net, net.SigmoidCrossEntropyWithLogits(self._align_operands(net)))


class BatchMSELoss(_PointwiseLoss):
    """The mean of `(prediction - label) ** 2 / 2`."""

    def __init__(self, model: Model, input_record: Any, name: str = "batch_mse_loss", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields("prediction")

    def add_ops(self, net: Net) -> None:
        self._reduce_losses(net, net.SquaredL2Distance(self._align_operands(net)))


class BatchHuberLoss(_PointwiseLoss):
    """BatchMSELoss for errors up to `delta`, and linear for larger errors."""

    def __init__(
        self, model: Model, input_record: Any, name: str = "batch_huber_loss", delta: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields("prediction")
        self.check_positive(delta=delta)
        self.delta = float(delta)

    def add_ops(self, net: Net) -> None:
        errors = net.L1Distance(self._align_operands(net))
        clipped_errors = net.Clip(errors, max=self.delta)
        losses = net.Mul([clipped_errors, net.Sub([errors, net.Scale(clipped_errors, scale=0.5)])])
        self._reduce_losses(net, losses)


class BatchSoftmaxLoss(_PointwiseLoss):
    """The `softmax` of `prediction`, and its cross entropy `loss` with a class `label`. Serving has only `softmax`.

    With `label_prob` a label is a distribution. `label_smoothing_matrix` has one distribution for each class.
    """

    default_tags = ()

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "batch_softmax_loss",
        label_smoothing_matrix: Any = None,
        label_prob: bool = False,
        scale: float = 1.0,
        average_by_batch_size: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, ["prediction"], **kwargs)
        self._bind_fields("prediction", output_name="loss")
        self.label_smoothing_matrix = label_smoothing_matrix
        self.label_prob = label_prob
        self.arguments: dict[str, Any] = {"scale": float(scale), "average_by_batch_size": average_by_batch_size or None}
        self.predict_output_schema = Struct(("softmax", self.new_column(self.prediction.dtype, "softmax")))
        self.output_schema = self.predict_output_schema + Struct(("loss", self.output_schema))

    def add_ops(self, net: Net) -> None:
        net.Softmax(self.prediction(), self.output_schema.softmax())

    def add_eval_ops(self, net: Net) -> None:
        inputs = [self.prediction(), self._convert_labels(net)]
        if self.weight is not None:
            inputs.append(_convert_target(net, self.weight))
        has_soft_labels = self.label_prob or self.label_smoothing_matrix is not None
        net.SoftmaxWithLoss(inputs, self.output_schema.field_blobs(), label_prob=has_soft_labels, **self.arguments)

    def _convert_labels(self, net: Net) -> Any:
        if self.label_prob:
            labels = _convert_target(net, self.label, self.prediction())
        else:
            labels = _convert_class_labels(net, self.label)
        if self.label_smoothing_matrix is None:
            return labels
        matrix = net.Const(self.label_smoothing_matrix, dtype=np.float32)
        return net.MatMul([labels, matrix]) if self.label_prob else net.Gather([matrix, labels], wrap_indices=False)


class _RankingLoss(_Loss):
    """A loss that compares each row's `pos_prediction` with every item of its list `neg_prediction`."""

    def _bind_fields(self) -> None:
        self.positive = self.column("pos_prediction")
        self.negatives = self.field("neg_prediction", List, "a list of float32")
        self.column("neg_prediction:values")  # validates the items
        self.output_schema = self._create_scalar_output("output")

    def _align_operands(self, net: Net) -> tuple[Any, Any]:
        """Return the positive and the negative scores, as vectors with one element for each negative item."""
        positive_scores = net.LengthsTile([net.FlattenToVec(self.positive()), self.negatives.lengths()])
        return positive_scores, net.FlattenToVec(self.negatives.items())


class MarginRankLoss(_RankingLoss):
    """The sum of `max(0, margin - pos_prediction + neg)` over each row's list `neg_prediction`."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "margin_rank_loss",
        margin: float = 0.1,
        average_loss: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields()
        self.margin = float(margin)
        self.average_loss = average_loss

    def add_ops(self, net: Net) -> None:
        positive_scores, negative_scores = self._align_operands(net)
        signs = net.ConstantFill(negative_scores, value=1, dtype=DataType.INT32)
        losses = net.MarginRankingCriterion([positive_scores, negative_scores, signs], margin=self.margin)
        self._reduce_losses(net, losses, self.average_loss)


class BPRLoss(_RankingLoss):
    """The sum of `-log(sigmoid(pos_prediction - neg))` over each row's list `neg_prediction`."""

    def __init__(self, model: Model, input_record: Any, name: str = "bpr_loss", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._bind_fields()

    def add_ops(self, net: Net) -> None:
        positive_scores, negative_scores = self._align_operands(net)
        self._reduce_losses(net, net.Softplus(net.Sub([negative_scores, positive_scores])), average=False)


class LabelSmooth(ModelLayer):
    """For each class label, its row of a square `smooth_matrix`; or for a binary label, its element of a pair."""

    def __init__(self, model: Model, label: Any, smooth_matrix: Any, name: str = "label_smooth", **kwargs: Any) -> None:
        super().__init__(model, name, label, **kwargs)
        matrix = np.asarray(smooth_matrix, np.float32)
        self.is_binary = matrix.size == 2
        if not self.is_binary and matrix.shape != (len(matrix), len(matrix)):
            self.raise_error(f"smooth_matrix must be square or a pair, got shape {list(matrix.shape)}")
        self.matrix = matrix.ravel() if self.is_binary else matrix
        label_shape = self.column(kinds=NUMERIC_KINDS).dtype.shape
        row_shape = label_shape if self.is_binary else matrix.shape[1:]
        self.output_schema = self.new_column((np.float32, row_shape), "smoothed_label")

    def add_ops(self, net: Net) -> None:
        if self.is_binary:
            low_value, high_value = self.matrix.tolist()
            labels = net.Cast(self.input_record(), to=DataType.FLOAT)
            net.StumpFunc(labels, self.output_schema(), threshold=0.5, low_value=low_value, high_value=high_value)
        else:
            inputs = [net.Const(self.matrix), _convert_class_labels(net, self.input_record)]
            net.Gather(inputs, self.output_schema(), wrap_indices=False)
