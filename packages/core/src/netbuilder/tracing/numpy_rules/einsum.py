"""`np.einsum` and `np.inner`, as a sequence of pairwise contractions."""

import math
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.tensor_ir import Dim
from netbuilder.tensor_ir.primitives import ADD
from netbuilder.values import Array

from ..tracer import Tracer, register_rule, require, to_size, to_tracer
from .broadcasting import create_iota, create_view, unify_dims
from .casting import cast
from .indexing import getitem
from .matmul import matmul, multiply_as_arrays
from .reductions import apply_reduction
from .shapes import reshape

_ELLIPSIS = "..."


class _Term(NamedTuple):
    array: Tracer
    labels: str  # one letter for each axis


def _parse_subscripts(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result. Unused letters replace each ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    message = f"einsum subscripts {subscripts!r} do not match operands of ranks {list(ranks)}"
    require(len(terms) == len(ranks), message)
    ellipsis_ranks = [
        rank - len(term) + len(_ELLIPSIS) if _ELLIPSIS in term else 0 for term, rank in zip(terms, ranks, strict=True)
    ]
    unused_letters = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    ellipsis_labels = unused_letters[: max(ellipsis_ranks)]
    if not arrow:
        output = _ELLIPSIS + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    terms = [
        term.replace(_ELLIPSIS, ellipsis_labels[len(ellipsis_labels) - rank :])
        for term, rank in zip(terms, ellipsis_ranks, strict=True)
    ]
    require(list(map(len, terms)) == list(ranks), message)
    return terms, output.replace(_ELLIPSIS, ellipsis_labels)


def _remove_duplicates(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _align_term(term: _Term, labels: str, dims: Mapping[str, Dim]) -> Tracer:
    """Transpose `term` to the order of `labels`, and broadcast it along those that it lacks."""
    axes = [
        None if dim == 1 else labels.index(label) for label, dim in zip(term.labels, term.array.node.shape, strict=True)
    ]
    return create_view(term.array, [dims[label] for label in labels], axes)


def _sum_other_axes(term: _Term, kept_labels: str) -> _Term:
    summed_axes = [axis for axis, label in enumerate(term.labels) if label not in kept_labels]
    labels = "".join(label for label in term.labels if label in kept_labels)
    return _Term(apply_reduction(ADD, term.array, summed_axes), labels)


def _contract_terms(a: _Term, b: _Term, kept_labels: str, dims: Mapping[str, Dim]) -> _Term:
    """Multiply two terms and sum over all but `kept_labels`, by a batched matmul if the labels form one."""
    a, b = _sum_other_axes(a, kept_labels + b.labels), _sum_other_axes(b, kept_labels + a.labels)
    batch = "".join(label for label in a.labels if label in b.labels and label in kept_labels)
    contracted = "".join(label for label in a.labels if label in b.labels and label not in kept_labels)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    if not (rows and contracted and columns):
        labels = _remove_duplicates(max(a.labels, b.labels, key=len) + a.labels + b.labels)
        product = _align_term(a, labels, dims) * _align_term(b, labels, dims)
        return _sum_other_axes(_Term(product, labels), kept_labels)

    def compute_sizes(*label_groups: str) -> list[Any]:
        return [math.prod(to_size(dims[label]) for label in group) for group in label_groups]

    left = reshape(_align_term(a, batch + rows + contracted, dims), compute_sizes(*batch, rows, contracted))
    right = reshape(_align_term(b, batch + contracted + columns, dims), compute_sizes(*batch, contracted, columns))
    return _Term(reshape(matmul(left, right), compute_sizes(*batch, *rows, *columns)), batch + rows + columns)


def _extract_diagonals(term: _Term, dims: Mapping[str, Dim]) -> _Term:
    """Return `term` with each label once."""
    labels = _remove_duplicates(term.labels)
    if labels == term.labels:
        return term
    key = tuple(_align_term(_Term(create_iota(dims[label]), label), labels, dims) for label in term.labels)
    return _Term(getitem(term.array, key), labels)


@register_rule(np.einsum)
def einsum(subscripts: str, *operands: Array) -> Array:
    arrays = list(map(to_tracer, operands))
    input_labels, output_labels = _parse_subscripts(subscripts, [x.ndim for x in arrays])
    dtype = np.result_type(*(x.dtype for x in arrays))
    dims: dict[str, Dim] = {}
    terms = []
    for array, labels in zip(arrays, input_labels, strict=True):
        for label, dim in zip(labels, array.node.shape, strict=True):
            if dims.get(label, 1) == 1:
                dims[label] = dim
            elif dim != 1:
                dims[label] = unify_dims(dims[label], dim)
        term = _extract_diagonals(_Term(array, labels), dims)
        terms.append(_Term(cast(term.array, dtype), term.labels))
    require(
        _remove_duplicates(output_labels) == output_labels and set(output_labels) <= dims.keys(),
        f"the output of the einsum subscripts {subscripts!r} has a repeated label, or one that no operand has",
    )

    result, *remaining_terms = terms
    while remaining_terms:
        term = remaining_terms.pop(0)
        kept_labels = output_labels + "".join(later_term.labels for later_term in remaining_terms)
        result = _contract_terms(result, term, kept_labels, dims)
    return Tracer(_align_term(_sum_other_axes(result, output_labels), output_labels, dims).node)


@register_rule(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = to_tracer(a), to_tracer(b)
    if not (a.ndim and b.ndim):
        return multiply_as_arrays(a, b)
    a_labels = string.ascii_lowercase[: a.ndim - 1]
    b_labels = string.ascii_uppercase[: b.ndim - 1]
    unify_dims(a.node.shape[-1], b.node.shape[-1])
    return einsum(f"{a_labels}z,{b_labels}z->{a_labels}{b_labels}", a, b)
