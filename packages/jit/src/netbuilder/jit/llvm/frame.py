"""The offsets of the frame words that native code reserves. A buffer that must not be written has a capacity of 0."""

from netbuilder.extend.tensor_ir import INT64

from .builder import Builder

FUEL = 0  # counts down to the next pause
PROFILE_GROUP = 1  # the index of the group of instructions that is running
PARALLEL_THRESHOLD = 2  # the minimum cost of a kernel that runs on several threads
MUST_MATERIALIZE = 3  # whether the blobs can be observed after this iteration, so that sunk stores must run
RESERVED_WORDS = 4

OWNER = 2  # a buffer's third word: the address to free, or a negative number for an array that is borrowed from Python


def compute_word_address(builder: Builder, offset: int) -> str:
    return builder.compute_address("%frame", INT64, offset)
