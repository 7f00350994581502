"""The frame: the array of 64-bit words through which Python and a compiled region exchange blobs.

Each blob has a tag word, which identifies its current layout. A layout has an offset for each of its parts: that of one
word for a scalar, or else that of a buffer followed by the sizes. A buffer is three words: the address of its data, its
capacity in bytes, and one for the back end's own use. It is identified by its offset.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder.values import TensorType, ValueCategory, ValueType

# The words of a buffer.
DATA = 0
CAPACITY = 1
BUFFER_WORDS = 3

# The tags that identify no layout. Those of layouts count from 1.
UNTOUCHED = 0
UNSET = -1
LOST = -2  # a sunk store was skipped


class FrameSlot(NamedTuple):
    """The words that hold a blob while it has `layout`."""

    tag: int
    layout: ValueType
    offsets: list[int]  # for each part


class FrameLayout:
    def __init__(self, reserved_words: int) -> None:
        self.size = reserved_words
        self.tag_offsets: dict[int, int] = {}  # by blob slot
        self.buffers: list[int] = []
        self.blob_buffers: list[int] = []  # those of `buffers` that belong to a frame slot
        self.constants: dict[int, NDArray[Any]] = {}  # by the offset of the word that holds its address
        self._frame_slots: dict[int, dict[ValueType, FrameSlot]] = {}  # by blob slot and layout

    def allocate_words(self, count: int = 1) -> int:
        offset = self.size
        self.size += count
        return offset

    def allocate_buffer(self, rank: int = 0) -> int:
        buffer = self.allocate_words(BUFFER_WORDS + rank)
        self.buffers.append(buffer)
        return buffer

    def add_constant(self, array: NDArray[Any]) -> int:
        """Return the offset of a word that the executor sets to the address of `array`."""
        offset = self.allocate_words()
        self.constants[offset] = np.ascontiguousarray(array)
        return offset

    def ensure_tag(self, slot: int) -> int:
        """Return the offset of the tag word of the blob `slot`."""
        if slot not in self.tag_offsets:
            self.tag_offsets[slot] = self.allocate_words()
            self._frame_slots[slot] = {}
        return self.tag_offsets[slot]

    def ensure_frame_slot(self, slot: int, value_type: ValueType) -> FrameSlot:
        """Return the frame slot for values of `value_type` in the blob `slot`."""
        self.ensure_tag(slot)
        frame_slots = self._frame_slots[slot]
        layout = value_type.layout
        if layout not in frame_slots:
            offsets = [self._allocate_part(part) for part in layout.parts]
            frame_slots[layout] = FrameSlot(len(frame_slots) + 1, layout, offsets)
        return frame_slots[layout]

    def find_frame_slot(self, slot: int, layout: ValueType) -> FrameSlot | None:
        return self._frame_slots.get(slot, {}).get(layout)

    def list_frame_slots(self, slot: int) -> list[FrameSlot]:
        """Return the frame slots of the blob `slot`, in the order of their tags."""
        return list(self._frame_slots[slot].values())

    def _allocate_part(self, part: TensorType) -> int:
        if not part.shape:
            return self.allocate_words()
        buffer = self.allocate_buffer(len(part.shape))
        self.blob_buffers.append(buffer)
        return buffer


def read_scalar(frame: NDArray[Any], offset: int, tensor_type: TensorType) -> Any:
    value = frame[offset : offset + 1].view(tensor_type.dtype)[0]
    if tensor_type.category is ValueCategory.NUMBER:
        return value.item()
    return value if tensor_type.category is ValueCategory.SCALAR else np.array(value)


def write_scalar(frame: NDArray[Any], offset: int, tensor_type: TensorType, value: Any) -> None:
    frame[offset : offset + 1].view(tensor_type.dtype)[0] = value
