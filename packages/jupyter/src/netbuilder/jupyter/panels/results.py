"""The table of a run's main results."""

from collections import Counter
from typing import Any, NamedTuple

from markupsafe import Markup

from netbuilder.core import Net
from netbuilder.operators import Trait, has_trait

from ..inspection import Inspection
from ..markup import render_element
from ..panel import Panel, render_part
from ..tensors import format_preview, format_type

_MAX_RESULT_COUNT = 6
_MAX_UPDATED_ARRAY_COUNT = 3

# The styles are inline, because the static view has no style sheet.
_TABLE_STYLE = "font-family:monospace;table-layout:auto;margin:0"
_CELL_STYLE = "text-align:left;padding:1px 14px 1px 0;white-space:nowrap;"
_PREVIEW_STYLE = f"{_CELL_STYLE}max-width:40vw;overflow:hidden;text-overflow:ellipsis"


class ResultRow(NamedTuple):
    name: str
    type_text: str
    preview: str

    @property
    def has_shape(self) -> bool:
        return "[" in self.type_text


class ResultsPanel(Panel):
    part_names = ("results",)

    def render_layout(self) -> Markup:
        return render_element("div", render_part("results"), render_part("plots", class_="images"), class_="overview")

    def render_parts(self) -> dict[str, str]:
        return {"results": render_results(self.inspection)}


def collect_results(inspection: Inspection) -> list[ResultRow]:
    """Return the rows to display. If some are omitted, the last row has only their count."""
    with inspection.values.hold():
        values = {name: inspection.values.get_value(name) for name in _list_result_names(inspection)}
        # After a complete run, a variable without a value holds an object, such as a generator, or was never assigned.
        is_complete = inspection.status == "done" and not inspection.replayed_values
        rows = [_build_row(name, value) for name, value in values.items() if value is not None or not is_complete]
        del values  # a remaining reference would force the run to copy an array
    if len(rows) <= _MAX_RESULT_COUNT + 1:
        return rows
    # The priorities are: arrays that the program updates repeatedly, then scalars, then the latest other arrays.
    write_counts = Counter(
        name for op in inspection.operators if not has_trait(op.proto, Trait.UNSETS_OUTPUTS) for name in op.outputs
    )
    updated_rows = [row for row in rows if row.has_shape and write_counts[row.name] > 1][:_MAX_UPDATED_ARRAY_COUNT]
    main_rows = sorted(rows, key=lambda row: (row in updated_rows, not row.has_shape))[-_MAX_RESULT_COUNT:]
    omission_row = ResultRow(f"and {len(rows) - len(main_rows)} more", "", "")
    return [*(row for row in rows if row in main_rows), omission_row]


def _build_row(name: str, value: Any) -> ResultRow:
    return ResultRow(name, format_type(value), format_preview(value))


def _list_result_names(inspection: Inspection) -> list[str]:
    """Return the variables of a cell, or the external outputs of a net, or else those of its last operator."""
    if inspection.run is None:
        return []
    names = list(inspection.assigned_names)
    if isinstance(inspection.program, Net):
        last_outputs = inspection.operators[-1].outputs if inspection.operators else ()
        names += inspection.program.Proto().external_output or last_outputs
    return names


def render_results(inspection: Inspection) -> Markup:
    rows = []
    for name, type_text, preview in collect_results(inspection):
        cells = [
            render_element("td", name, style=_CELL_STYLE),
            render_element("td", type_text, style=f"{_CELL_STYLE}opacity:.65"),
            render_element("td", preview, style=_PREVIEW_STYLE),
        ]
        rows.append(render_element("tr", cells, data_blob=name if type_text else None, style="background:none"))
    return render_element("table", rows, style=_TABLE_STYLE) if rows else Markup()
