"""The note that explains what waits for a foreground run: other cells, or the user's clicks."""

from markupsafe import Markup

from ..markup import render_element
from ..panel import Panel, render_part


class CellNotePanel(Panel):
    part_names = ("cell_note",)

    def render_layout(self) -> Markup:
        return render_part("cell_note")

    def render_parts(self) -> dict[str, str]:
        text = self._get_text()
        return {"cell_note": render_element("div", text, class_="note", style="padding:4px 10px") if text else ""}

    def _get_text(self) -> str:
        if not self.inspection.is_foreground or self.state.is_kernel_busy:
            return ""
        if self.inspection.status == "paused":
            return "Other cells wait until this run ends. To run them now, interrupt the kernel: the run stays paused."
        if self.inspection.is_blocking_kernel:
            return "The cell is in Python code. Clicks take effect when that returns, and an interrupt stops it."
        return ""
