"""The details of the selected blob: its elements, images and histogram, and the operators that access it."""

from typing import Any

from markupsafe import Markup
from numpy.typing import NDArray

from netbuilder.operators import Trait, has_trait
from netbuilder.printer import Op, escape_unprintable

from ..array_slice import ArraySlice
from ..charts import render_histogram
from ..inspection import Inspection
from ..markup import format_operator_indices, join_markup, render_element, render_note
from ..panel import Action, InspectorState, Panel
from ..tensors import OmittedValue, Sample, format_type, get_array, sample_elements
from .slices import format_page_key, read_images, render_images, render_page, render_slice_controls

_SAMPLE_SIZE = 250_000
_MIN_HISTOGRAM_SAMPLE_SIZE = 9
_MAX_SCALAR_LENGTH = 4000
_MAX_LISTED_OPERATORS = 6


class BlobDetailPanel(Panel):
    """The slice's controls are a part of their own, so that a change of the values does not disturb their use."""

    tab = "Blobs"
    part_names = ("slice_controls", "blob_detail")

    def __init__(self, inspection: Inspection, state: InspectorState) -> None:
        super().__init__(inspection, state)
        self._slices: dict[tuple[str, int], ArraySlice] = {}  # by blob name and rank
        self._slice = ArraySlice((1,))  # the displayed one

    def render_parts(self) -> dict[str, str]:
        name = self.state.selected_blob
        if not name:
            return {"slice_controls": "", "blob_detail": render_note("Select a blob.")}
        controls = Markup()
        elements = images = None
        with self.inspection.values.hold():
            value = self.inspection.values.get_value(name)
            heading = format_type(value)
            sample = sample_elements(value, _SAMPLE_SIZE)
            note = render_note(value.note) if isinstance(value, OmittedValue) else None
            array = get_array(value)
            if array is not None and array.ndim and array.size:
                self._update_slice(name, array)
                heading += f"  at {format_page_key(self._slice)}"
                controls = render_slice_controls(self._slice)
                elements = self._slice.read_page(array)
                images = read_images(self._slice, array)
            elif array is not None and array.size:
                heading += f"\n{escape_unprintable(str(array)[:_MAX_SCALAR_LENGTH])}"
            del value, array  # a remaining reference would force the run to copy it

        pictures = [_render_histogram(sample), None if images is None else render_images(self._slice, images)]
        detail = join_markup(
            render_element("pre", heading),
            note,
            None if elements is None else render_page(self._slice, elements),
            render_element("div", pictures, class_="images"),
            _render_accesses(self.inspection, name),
        )
        return {"slice_controls": controls, "blob_detail": detail}

    def get_actions(self) -> dict[str, Action]:
        return {
            "set_slice_index": lambda text: self._slice.set_index(*map(int, text.split(":"))),
            "set_row_axis": lambda axis: self._slice.set_page_axis(0, int(axis)),
            "set_column_axis": lambda axis: self._slice.set_page_axis(1, int(axis)),
        }

    def _update_slice(self, name: str, array: NDArray[Any]) -> None:
        self._slice = self._slices.setdefault((name, array.ndim), ArraySlice(array.shape))
        self._slice.set_shape(array.shape)


def _render_histogram(sample: Sample | None) -> Markup | None:
    if sample is None or sample.finite_values.size < _MIN_HISTOGRAM_SAMPLE_SIZE:
        return None
    subtitle = f"of {sample.finite_values.size:,} drawn at random" if sample.is_partial else ""
    return render_histogram("Histogram", subtitle, sample.finite_values)


def _render_accesses(inspection: Inspection, name: str) -> Markup:
    operators = {
        index: op for index, op in enumerate(inspection.operators) if not has_trait(op.proto, Trait.UNSETS_OUTPUTS)
    }
    return join_markup(
        _render_operator_list("Written by", [(index, op) for index, op in operators.items() if name in op.outputs]),
        _render_operator_list("Read by", [(index, op) for index, op in operators.items() if name in op.inputs]),
    )


def _render_operator_list(title: str, operators: list[tuple[int, Op]]) -> list[Markup]:
    if not operators:
        return []
    elements = [render_element("h4", title)]
    for index, op in operators[:_MAX_LISTED_OPERATORS]:
        location = render_element("span", op.proto.debug_info, class_="note")
        elements.append(
            render_element("div", op.title, " ", location, class_="access", data_ops=format_operator_indices([index]))
        )
    if len(operators) > _MAX_LISTED_OPERATORS:
        elements.append(render_note(f"and {len(operators) - _MAX_LISTED_OPERATORS} more"))
    return elements
