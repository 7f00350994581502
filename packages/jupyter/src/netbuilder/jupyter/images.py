"""PNG images of matrices and of RGB arrays. NaN and infinity are green."""

import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .axes import Axis

RGB_CHANNEL_COUNT = 3

_MAX_INTENSITY = 255
_ZERO_INTENSITY = 247  # in all three channels
_NEGATIVE_COLOR = (33, 102, 172)
_POSITIVE_COLOR = (178, 24, 43)
_NON_FINITE_COLOR = (0, 200, 80)

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_FORMAT = bytes([8, 2, 0, 0, 0])  # 8-bit RGB, default compression and filtering, no interlacing
_PNG_UNFILTERED_ROW = b"\0"


def downsample_image(image: NDArray[Any], max_size: int) -> NDArray[np.float64]:
    """Return a copy of `image` with at most `max_size` rows and columns, which are its first two axes."""
    row_stride, column_stride = (math.ceil(size / max_size) for size in image.shape[:2])
    return np.array(image[::row_stride, ::column_stride], np.float64)


def encode_png(rgb: NDArray[np.uint8]) -> bytes:
    height, width, _ = rgb.shape
    chunks = {
        b"IHDR": struct.pack(">2I", width, height) + _PNG_PIXEL_FORMAT,
        b"IDAT": zlib.compress(b"".join(_PNG_UNFILTERED_ROW + row.tobytes() for row in rgb)),
        b"IEND": b"",
    }
    png = _PNG_SIGNATURE
    for chunk_type, data in chunks.items():
        png += struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
    return png


def colorize_matrices(values: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return a color for each element, on one scale: from blue to red if there are both signs, and otherwise gray."""
    finite_values = np.where(np.isfinite(values), values, 0)[..., None]
    low, high = finite_values.min(), finite_values.max()
    if low < 0 < high:
        saturated_colors = np.where(finite_values < 0, _NEGATIVE_COLOR, _POSITIVE_COLOR)
        colors = _ZERO_INTENSITY + abs(finite_values / max(-low, high)) * (saturated_colors - _ZERO_INTENSITY)
    else:
        colors = _MAX_INTENSITY * Axis(low, high).normalize(finite_values)
    return np.where(np.isfinite(values)[..., None], colors, _NON_FINITE_COLOR).astype(np.uint8)


def colorize_image(image: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return the pixels of `image`, whose last axis has red, green and blue, scaled to the full range."""
    finite_values = np.where(np.isfinite(image), image, 0)
    colors = _MAX_INTENSITY * Axis(finite_values.min(), finite_values.max()).normalize(finite_values)
    return np.where(np.isfinite(image).all(axis=-1, keepdims=True), colors, _NON_FINITE_COLOR).astype(np.uint8)
