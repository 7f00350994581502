"""Losses and accuracy."""

from typing import NamedTuple

import numpy as np

from netbuilder.primitives import Array, arange, get_at, require, strong_multiply

from ..checks import check_dtypes, check_indices, check_rank, check_same_shape
from ..definition import operator
from ..gradient_definition import derive_gradient, gradient_of
from ..layouts import reshape_to_matrix
from ..traits import Trait
from .activations import Sigmoid, Softplus, compute_softmax_terms

_MIN_PROBABILITY = 1e-20  # keeps logarithms finite


def _reshape_to_row_vector(rows: Array, values: Array, name: str) -> Array:
    """Return `values`, the input `name`, as a vector with one element for each of `rows`."""
    if values.size != rows.shape[0]:
        raise ValueError(f"there are {rows.shape[0]} rows but {values.size} {name}")
    return values.reshape(rows.shape[0])


def _normalize_labels(rows: Array, labels: Array) -> Array:
    """Return `labels` as a vector of valid column indices of `rows`."""
    labels = _reshape_to_row_vector(rows, labels, "labels")
    check_indices(labels, rows.shape[1], "label")
    return labels


def _gather_at_labels(rows: Array, labels: Array) -> Array:
    return get_at(rows, (arange(rows.shape[0]), _normalize_labels(rows, labels)))


class CrossEntropyOptions(NamedTuple):
    """The arguments of SoftmaxWithLoss and of its gradient."""

    axis: int = 1
    scale: float = 1.0
    label_prob: bool = False
    average_by_batch_size: bool = False


def _compute_row_weights(rows: Array, weights: Array | None, options: CrossEntropyOptions) -> Array:
    """Return the factor of each row's cross entropy in the loss."""
    if weights is None:
        return options.scale / (rows.shape[0] or 1)
    check_dtypes(rows, weights)
    weights = _reshape_to_row_vector(rows, weights, "weights")
    if options.average_by_batch_size:
        return options.scale * weights / (rows.shape[0] or 1)
    return options.scale * weights / np.where(weights.sum() > 0, weights.sum(), np.inf)


@operator(outputs=2, traits=Trait.AVERAGES_ROWS)
def SoftmaxWithLoss(
    logits: Array, labels: Array, weights: Array = None, *, options: CrossEntropyOptions
) -> tuple[Array, Array]:
    """Return the softmax of `logits`, and `scale` times its mean cross entropy with `labels`.

    Each row has an integer label, or with `label_prob` a distribution. With `weights` for the rows, the weighted sum
    is divided by the sum of the weights, or with `average_by_batch_size` by the row count.
    """
    rows = reshape_to_matrix(logits, options.axis)
    probabilities, shifted, sums = compute_softmax_terms(rows)
    if options.label_prob:
        check_dtypes(logits, labels)
        check_same_shape(logits, labels)
        losses = strong_multiply(labels.reshape(rows.shape), np.log(sums) - shifted).sum(1)  # a logit may be -inf
    else:
        losses = np.log(sums[:, 0]) - _gather_at_labels(shifted, labels)
    return probabilities.reshape(logits.shape), (losses * _compute_row_weights(rows, weights, options)).sum()


@gradient_of(SoftmaxWithLoss, "i* o0 g1")
def SoftmaxWithLossGradient(logits: Array, labels: Array, *rest: Array, options: CrossEntropyOptions) -> Array:
    """Return the gradient of `logits`. `rest` is the optional weights, the probabilities and the loss's gradient."""
    *optional_weights, probabilities, loss_gradient = rest
    weights = optional_weights[0] if optional_weights else None
    rows = reshape_to_matrix(probabilities, options.axis)
    if options.label_prob:
        targets = labels.reshape(rows.shape)
        # The labels of a padding row sum to 0, not to 1.
        derivatives = strong_multiply(targets.sum(1, keepdims=True), rows) - targets
    else:
        one_hot = _normalize_labels(rows, labels)[:, None] == arange(rows.shape[1])
        derivatives = rows - one_hot.astype(probabilities.dtype)
    cotangents = strong_multiply(loss_gradient.reshape(1), _compute_row_weights(rows, weights, options))
    return strong_multiply(cotangents[:, None], derivatives).reshape(logits.shape)


@operator()
def LabelCrossEntropy(p: Array, labels: Array) -> Array:
    """Return `-log(p[row, label])` for each row, with probabilities clamped to at least 1e-20."""
    check_dtypes(p, kinds="f")
    return -np.log(np.maximum(_gather_at_labels(reshape_to_matrix(p, -1), labels), _MIN_PROBABILITY))


LabelCrossEntropyGradient = derive_gradient(LabelCrossEntropy, "i0 i1 g0")


@operator(gradient="none")
def Accuracy(scores: Array, labels: Array, *, top_k: int = 1) -> Array:
    """Return the fraction of rows whose label has one of the `top_k` highest scores. In a tie, the lower index wins."""
    check_rank(scores, 2, "scores")
    label_scores = _gather_at_labels(scores, labels)[:, None]
    has_lower_index = arange(scores.shape[1]) < labels.reshape(-1, 1)
    is_higher = ~(scores <= label_scores)  # negated, so that NaN counts as higher
    label_ranks = (is_higher | ((scores == label_scores) & has_lower_index)).sum(1)
    return (label_ranks < top_k).astype(np.float32).mean()


@operator()
def MakeTwoClass(p: Array) -> Array:
    """Return `1 - p` and `p`, stacked along a new last axis."""
    check_dtypes(p, kinds="f")
    return np.where(arange(2) == 0, 1 - p[..., None], p[..., None])


@gradient_of(MakeTwoClass, "g0")
def MakeTwoClassGradient(dy: Array) -> Array:
    """Return the gradient of MakeTwoClass."""
    require(dy.ndim > 0 and dy.shape[-1] == 2, lambda: f"the last axis of dy must have size 2, got {list(dy.shape)}")
    return dy[..., 1] - dy[..., 0]


def _check_sigmoid_inputs(logits: Array, targets: Array, log_D_trick: bool, unjoined_lr_loss: bool) -> None:
    check_dtypes(logits, targets, kinds="f")
    check_same_shape(logits, targets)
    require(not (log_D_trick and unjoined_lr_loss), "log_D_trick=1 and unjoined_lr_loss=1 are mutually exclusive")


def _count_loss_terms(logits: Array) -> int:
    """Return the number of elements that each loss averages."""
    return (logits.shape[-1] or 1) if logits.ndim else 1


@operator()
def SigmoidCrossEntropyWithLogits(
    logits: Array, targets: Array, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    """Return the mean over the last axis of `softplus(x) - x * t`, for logits `x` and targets `t`.

    `log_D_trick` makes it `(2 * t - 1) * softplus(-x)`, and `unjoined_lr_loss` `(1 - t) * softplus(x) - x * t`.
    """
    _check_sigmoid_inputs(logits, targets, log_D_trick, unjoined_lr_loss)
    term_count = _count_loss_terms(logits)
    if log_D_trick:
        losses = (2 * targets - 1) * Softplus(-logits)
    else:
        losses = (1 - targets if unjoined_lr_loss else 1) * Softplus(logits) - logits * targets
    return losses.sum(-1) / term_count if losses.ndim else losses


@gradient_of(SigmoidCrossEntropyWithLogits, "g0 i0 i1")
def SigmoidCrossEntropyWithLogitsGradient(
    dy: Array, logits: Array, targets: Array, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    """Return the gradient of `logits`."""
    _check_sigmoid_inputs(logits, targets, log_D_trick, unjoined_lr_loss)
    term_count = _count_loss_terms(logits)
    if log_D_trick:
        derivatives = (1 - 2 * targets) * Sigmoid(-logits)
    else:
        derivatives = (1 - targets if unjoined_lr_loss else 1) * Sigmoid(logits) - targets
    cotangents = dy.reshape(*logits.shape[:-1], 1) if logits.ndim else dy.reshape(())
    return strong_multiply(cotangents, derivatives) / term_count


@operator()
def MarginRankingCriterion(a: Array, b: Array, signs: Array, *, margin: float = 1.0) -> Array:
    """Return `max(0, margin - signs * (a - b))`, where a sign is 1 if `a` should rank higher and -1 if `b` should."""
    check_dtypes(a, b, kinds="f")
    check_dtypes(signs, kinds="iu")
    require(
        a.size == b.size and a.size == signs.size,
        lambda: f"a, b and signs must have equal sizes, got {a.size}, {b.size} and {signs.size}",
    )
    violations = margin - signs.reshape(a.shape).astype(a.dtype) * (a - b.reshape(a.shape))
    return np.where(violations < 0, 0, violations)


MarginRankingCriterionGradient = derive_gradient(MarginRankingCriterion, "i0 i1 i2 g0", "i0 i1")


def _compute_binary_entropy(p: Array) -> Array:
    return -p * np.log(np.maximum(p, _MIN_PROBABILITY)) - (1 - p) * np.log(np.maximum(1 - p, _MIN_PROBABILITY))


@operator()
def BernoulliJSD(p: Array, targets: Array) -> Array:
    """Return the Jensen-Shannon divergence between Bernoulli distributions with the probabilities `p` and `targets`."""
    check_dtypes(p, targets, kinds="f")
    check_same_shape(p, targets)
    mixture_entropy = _compute_binary_entropy((p + targets) / 2)
    return mixture_entropy - (_compute_binary_entropy(p) + _compute_binary_entropy(targets)) / 2
