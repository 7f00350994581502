"""The table of blobs."""

from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from ..inspection import Inspection
from ..markup import (
    render_code,
    render_element,
    render_row,
    render_table,
)
from ..panel import Action, Panel, render_list_part, render_part
from ..tensors import Sample, format_preview, format_type, is_numeric_scalar, sample_elements

_MAX_TABLE_ROWS = 2000
_TABLE_SAMPLE_SIZE = 1_000_000  # over all rows
_MAX_ROW_SAMPLE_SIZE = 50_000


class _BlobSummary(NamedTuple):
    """What the table shows of a blob. It has no reference to the value, which would force the run to copy that."""

    has_value: bool
    type_text: str
    scalar_text: str  # empty unless the blob is a scalar
    sample: Sample | None


class BlobsPanel(Panel):
    tab = "Blobs"
    part_names = ("blobs",)

    def render_layout(self) -> Markup:
        detail = render_element(
            "div",
            render_part("blob_tools"),
            render_part("slider"),
            render_part("slice_controls", class_="slice-controls"),
            render_part("blob_detail"),
            class_="scroll detail",
        )
        return render_element("div", render_list_part("blobs", "Blobs"), detail, class_="columns")

    def render_parts(self) -> dict[str, str]:
        return {"blobs": render_blob_table(self.inspection)}

    def get_marks(self) -> dict[str, Any]:
        return {"blob": self.state.selected_blob}

    def get_actions(self) -> dict[str, Action]:
        return {"select_blob": self._select_blob}

    def _select_blob(self, name: str) -> None:
        self.state.selected_blob = name
        self.state.tab = self.tab


def render_blob_table(inspection: Inspection) -> Markup:
    names = inspection.blob_names[:_MAX_TABLE_ROWS]
    sample_size = min(_TABLE_SAMPLE_SIZE // max(len(names), 1), _MAX_ROW_SAMPLE_SIZE)
    with inspection.values.hold():
        summaries = {name: _summarize_value(inspection.values.get_value(name), sample_size) for name in names}
    rows = []
    for name, summary in summaries.items():
        label = inspection.get_blob_label(name)
        if summary.has_value or label == name:  # a cell's private blobs, such as its objects, exist only during a run
            rows.append(_render_blob_row(name, label, summary))
    return render_table(["Blob", "Type", "Min", "Mean", "Max"], rows)


def _summarize_value(value: Any, sample_size: int) -> _BlobSummary:
    scalar_text = format_preview(value) if is_numeric_scalar(value) else ""
    return _BlobSummary(value is not None, format_type(value), scalar_text, sample_elements(value, sample_size))


def _render_blob_row(name: str, label: str, summary: _BlobSummary) -> Markup:
    statistics = ["", summary.scalar_text, ""] if summary.scalar_text else _format_statistics(summary.sample)
    warning = None
    if summary.sample and summary.sample.non_finite_count:
        warning = [" ", render_element("b", "NaN or ∞", class_="warning")]
    type_label = render_element("span", summary.type_text, class_="note")
    return render_row(
        render_code(label), [type_label, warning], *statistics, data_blob=name, data_key=name, tabindex=-1
    )


def _format_statistics(sample: Sample | None) -> list[str]:
    if sample is None or not sample.finite_values.size:
        return ["", "", ""]
    values = sample.finite_values
    prefix = "≈ " if sample.is_partial else ""
    with np.errstate(all="ignore"):
        return [f"{prefix}{statistic:.4g}" for statistic in (values.min(), values.mean(), values.max())]
