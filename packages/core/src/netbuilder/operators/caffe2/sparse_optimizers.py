"""Sparse optimizer updates. They update the rows `indices`, once per occurrence, and `grad` has one row per index."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netbuilder.primitives import Array, add_at, is_tracing, require, update_rows

from ..checks import check_dtypes, check_indices, check_rank
from ..definition import operator
from ..layouts import broadcast_to_rows
from .arithmetic import check_weights, compute_weighted_sum
from .optimizers import (
    Adagrad,
    Adam,
    AdamOptions,
    Ftrl,
    FtrlOptions,
    MomentumSGDUpdate,
    compute_adam_direction,
    prepare_learning_rate,
)

_NORM_EPSILON = 1e-12


def _apply_row_update(
    update: Callable[..., Sequence[Array]], tables: Sequence[Array], indices: Array, *operands: Array
) -> tuple[Array, ...]:
    """Validate the shapes and the indices, and call `update_rows`. Each of `operands` has one row per index."""
    indices = indices.ravel()
    require(
        all(table.ndim and table.shape[:1] == tables[0].shape[:1] for table in tables),
        lambda: f"the tables must have equal row counts, got shapes {[list(table.shape) for table in tables]}",
    )
    check_indices(indices, tables[0].shape[0], "index")
    shape = (indices.size, *tables[0].shape[1:])
    for operand in operands:
        _check_rows_shape(operand, shape)
    return update_rows(update, tables, indices, *(operand.reshape(shape) for operand in operands))


def _check_rows_shape(rows: Array, shape: Sequence[int]) -> None:
    require(
        rows.size == math.prod(shape), lambda: f"the rows must have the shape {list(shape)}, got {list(rows.shape)}"
    )


def _compute_row_mean_squares(rows: Array) -> Array:
    return (rows * rows).mean(tuple(range(1, rows.ndim)))


@operator(outputs=3, gradient="none", atomic=True)
def SparseMomentumSGDUpdate(
    grad: Array,
    velocity: Array,
    lr: Array,
    param: Array,
    indices: Array,
    *,
    momentum: float = 0.0,
    nesterov: bool = False,
) -> tuple[Array, ...]:
    """Apply MomentumSGDUpdate to the rows `indices`."""

    def update_row(velocity: Array, param: Array, grad: Array) -> Sequence[Array]:
        step, velocity, param = MomentumSGDUpdate(grad, velocity, lr, param, momentum=momentum, nesterov=nesterov)
        return [velocity, param, step]

    velocity, param, steps = _apply_row_update(update_row, [velocity, param], indices, grad)
    return steps.reshape(grad.shape), velocity, param


@operator(outputs=2, gradient="none", atomic=True)
def SparseAdagrad(
    param: Array,
    moment: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> tuple[Array, ...]:
    """Apply Adagrad to the rows `indices`."""

    def update_row(*rows: Array) -> Sequence[Array]:
        return tuple(Adagrad(*rows, lr, epsilon=epsilon, decay=decay, weight_decay=weight_decay)[:2])

    return _apply_row_update(update_row, [param, moment], indices, grad)


@operator(outputs=2, gradient="none", atomic=True)
def RowWiseSparseAdagrad(
    param: Array,
    moment: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    counts: Array = None,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
    counter_halflife: int = -1,
) -> tuple[Array, ...]:
    """Apply SparseAdagrad with one `moment` per row.

    With a `counter_halflife`, a row's weight decay is scaled by `counter_halflife / count`.
    """
    uses_counts = counter_halflife > 0
    require(
        counts is not None or not uses_counts, lambda: f"counter_halflife={counter_halflife} needs the input counts"
    )
    check_rank(moment, 1, "moment")

    def update_row(param: Array, moment: Array, *counts_and_grad: Array) -> Sequence[Array]:
        grad = counts_and_grad[-1]
        rate = prepare_learning_rate(lr, param, grad)
        row_decay = weight_decay
        if uses_counts:
            row_counts = counts_and_grad[0]
            decay_scale = np.where(row_counts > 0, counter_halflife / row_counts, 1)
            row_decay = broadcast_to_rows(weight_decay * decay_scale, param).astype(param.dtype)
        grad = grad + row_decay * param
        moment = decay * moment + _compute_row_mean_squares(grad)
        return param + rate * grad / (broadcast_to_rows(np.sqrt(moment), grad) + epsilon), moment

    tables = [param, moment, counts] if uses_counts else [param, moment]
    return _apply_row_update(update_row, tables, indices, grad)


@operator(outputs=2, gradient="none", atomic=True)
def RowWiseCounter(
    last_seen: Array, counts: Array, indices: Array, iteration: Array, *, counter_halflife: int
) -> tuple[Array, ...]:
    """Update the iteration in which each row was `last_seen`, and its `counts` of occurrences.

    The counts halve every `counter_halflife` iterations.
    """
    current_iteration = iteration.reshape(())

    def update_row(last_seen: Array, count: Array) -> Sequence[Array]:
        new_last_seen = 0 * last_seen + current_iteration
        decay = np.exp((last_seen - current_iteration) * (math.log(2) / counter_halflife))
        return new_last_seen, 1 + count * decay

    return _apply_row_update(update_row, [last_seen, counts], indices)


@operator(outputs=3, gradient="none", atomic=True)
def SparseAdam(
    param: Array,
    mean: Array,
    mean_square: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    iteration: Array,
    *,
    options: AdamOptions,
) -> tuple[Array, ...]:
    """Apply Adam to the rows `indices`."""

    def update_row(*rows: Array) -> Sequence[Array]:
        return tuple(Adam(*rows, lr, iteration, options=options)[:3])

    return _apply_row_update(update_row, [param, mean, mean_square], indices, grad)


@operator(outputs=3, gradient="none", atomic=True)
def RowWiseSparseAdam(
    param: Array,
    mean: Array,
    mean_square: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    iteration: Array,
    *,
    options: AdamOptions,
) -> tuple[Array, ...]:
    """Apply SparseAdam with one `mean_square` per row."""
    check_rank(mean_square, 1, "mean_square")

    def update_row(param: Array, mean: Array, mean_square: Array, grad: Array) -> Sequence[Array]:
        rate = prepare_learning_rate(lr, param, mean, grad)
        mean = options.beta1 * mean + (1 - options.beta1) * grad
        mean_square = options.beta2 * mean_square + (1 - options.beta2) * _compute_row_mean_squares(grad)
        direction = compute_adam_direction(mean, broadcast_to_rows(mean_square, mean), iteration, options)
        return param + rate * direction, mean, mean_square

    return _apply_row_update(update_row, [param, mean, mean_square], indices, grad)


@operator(outputs=4, gradient="none", atomic=True)
def SmartDecaySparseAdam(
    param: Array,
    mean: Array,
    mean_square: Array,
    last_seen: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    iteration: Array,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    bias_correction: bool = False,
) -> tuple[Array, ...]:
    """Apply SparseAdam, after applying to each row the decay and momentum of the steps since it was `last_seen`.

    It corrects the initial bias of the moments only with `bias_correction`.
    """
    step_count = iteration.reshape(()) + 1
    if bias_correction:
        exponent = step_count.astype(np.float64)
        lr = lr * np.sqrt(1 - beta2**exponent) / (1 - beta1**exponent)

    def update_row(param: Array, mean: Array, mean_square: Array, last_seen: Array, grad: Array) -> Sequence[Array]:
        rate = prepare_learning_rate(lr, param, mean, mean_square, grad)
        elapsed_steps = broadcast_to_rows(step_count - last_seen, param).astype(param.dtype)
        skipped_momentum = mean * np.maximum(beta1 - beta1**elapsed_steps, 0) / (1 - beta1)
        mean = beta1**elapsed_steps * mean + (1 - beta1) * grad
        mean_square = beta2**elapsed_steps * mean_square + (1 - beta2) * grad * grad
        param = param + rate * (mean + skipped_momentum) / (np.sqrt(mean_square) + epsilon)
        return param, mean, mean_square, 0 * last_seen + step_count

    return _apply_row_update(update_row, [param, mean, mean_square, last_seen], indices, grad)


@operator(outputs=2, gradient="none", atomic=True)
def SparseFtrl(
    param: Array, state: Array, indices: Array, grad: Array, lr: Array = None, *, options: FtrlOptions
) -> tuple[Array, ...]:
    """Apply Ftrl to the rows `indices`."""
    return _apply_row_update(lambda *rows: Ftrl(*rows, lr, options=options), [param, state], indices, grad)


@operator(gradient="none", atomic=True)
def SparseNormalize(
    param: Array, indices: Array, grad: Array = None, *, norm: float = 1.0, use_max_norm: bool = True
) -> Array:
    """Scale the rows `indices` of `param` to the L2 `norm`. With `use_max_norm`, scale only those that exceed it."""
    check_dtypes(param, kinds="f")
    require(norm >= 0, lambda: f"norm must not be negative, got {norm}")

    def update_row(rows: Array) -> Sequence[Array]:
        norms = np.sqrt((rows * rows).sum(tuple(range(1, rows.ndim)), keepdims=True))
        return [np.where(use_max_norm & (norms <= norm), rows, rows * (norm / (norms + _NORM_EPSILON)))]

    return _apply_row_update(update_row, [param], indices)[0]


@operator(gradient="none", atomic=True)
def ScatterWeightedSum(x: Array, weight: Array, indices: Array, rows: Array, row_weight: Array, *more: Array) -> Array:
    """Scale the rows `indices` of `x` by `weight`, once per occurrence, and add `rows * row_weight + ...` to them."""
    tensors = (rows, *more[::2])
    weights = (row_weight, *more[1::2])
    check_dtypes(x, *tensors, kinds="f")
    check_weights((weight, *weights), 1 + len(tensors))
    updates = compute_weighted_sum(tensors, weights)
    shape = (indices.size, *x.shape[1:])
    indices = indices.ravel()
    check_indices(indices, x.shape[0], "index")
    _check_rows_shape(updates, shape)
    factor = weight.reshape(()).astype(x.dtype)
    if is_tracing() or factor != 1:
        (x,) = update_rows(lambda row: [row * factor], [x], indices)
    return add_at(x, indices, updates.reshape(shape).astype(x.dtype))
