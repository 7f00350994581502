"""The base class of the inspector's panels, and the state that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from markupsafe import Markup

from .inspection import Inspection
from .markup import render_element

Action = Callable[[Any], None]


@dataclass
class InspectorState:
    """The state of one inspector that several panels use."""

    namespace: dict[str, Any]  # the user's globals
    on_start: Callable[[], None]  # a panel calls this after it starts a run
    refresh: Callable[[], None]  # renders the visible panels; each action is followed by this
    tab: str = ""  # the title of the open tab, which an action may set
    selected_indices: list[int] = field(default_factory=list)
    selected_blob: str = ""
    action_error: str = ""  # displayed until the next action
    is_kernel_busy: bool = False  # whether the run's cell blocks the kernel
    shows_error: bool = True  # false if the cell raises the run's error


class Panel:
    """A region of the inspector, with its own state, HTML and actions.

    Its fixed layout has placeholders, called parts. The browser fills each part from the widget's trait of that name.
    """

    tab: ClassVar[str] = ""  # the title of the tab that contains it, or empty if it is always visible
    part_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, inspection: Inspection, state: InspectorState) -> None:
        self.inspection = inspection
        self.state = state

    def is_available(self) -> bool:
        """Return whether the panel applies to the program."""
        return True

    def render_layout(self) -> Markup:
        """Return the fixed HTML. It is empty if another panel's layout has this one's parts."""
        return Markup()

    def render_parts(self) -> Mapping[str, str]:
        """Return the current HTML by part name. A part that is omitted keeps its content."""
        return {}

    def get_marks(self) -> Mapping[str, Any]:
        """Return entries for the widget's `marks`: see static/marks.js."""
        return {}

    def get_actions(self) -> Mapping[str, Action]:
        """Return the handlers by action name. Each receives the value that the browser sends."""
        return {}

    def handle_program_change(self) -> None:
        """Discard the state that describes the inspection's previous operators."""

    def close(self) -> None:
        """Release the panel's resources."""


def render_part(name: str, **attributes: Any) -> Markup:
    return render_element("div", data_part=name, **attributes)


def render_list_part(name: str, label: str) -> Markup:
    """Return a part whose rows can be selected with the arrow keys."""
    return render_part(name, class_="scroll", data_list=True, tabindex=0, aria_label=label)
