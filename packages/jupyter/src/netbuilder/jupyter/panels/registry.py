"""The built-in panels, in the order in which they are displayed."""

from ..panel import Panel
from .blob_detail import BlobDetailPanel
from .blob_tools import BlobToolsPanel
from .blobs import BlobsPanel
from .breakpoints import BreakpointsPanel
from .cell_note import CellNotePanel
from .code import CodePanel
from .controls import ControlsPanel
from .graph import GraphPanel
from .message import MessagePanel
from .plots import PlotsPanel
from .profile import ProfilePanel
from .results import ResultsPanel
from .slider import SliderPanel
from .status import StatusPanel
from .tasks import TasksPanel
from .time_travel import TimeTravelPanel

PANEL_TYPES: tuple[type[Panel], ...] = (
    StatusPanel,
    ControlsPanel,
    MessagePanel,
    CellNotePanel,
    BreakpointsPanel,
    ResultsPanel,
    PlotsPanel,
    TimeTravelPanel,
    GraphPanel,
    CodePanel,
    BlobsPanel,
    BlobToolsPanel,
    SliderPanel,
    BlobDetailPanel,
    ProfilePanel,
    TasksPanel,
)
