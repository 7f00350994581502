"""The properties that an operator declares, so that no other module infers one from the operator's name."""

import enum


class Trait(enum.Flag):
    """A property of an operator. Combine several with `|`, as in `@operator(traits=Trait.STAGED | Trait.VIEW)`."""

    NONE = 0

    # Category
    STAGED = enum.auto()  # staged Python lowers to it, and it has the semantics of Python and NumPy
    CONTROL_FLOW = enum.auto()  # its arguments hold nets, which the program IR expands
    LITERAL = enum.auto()  # its result is the value of an argument
    FILL = enum.auto()  # it creates a tensor from arguments, and takes at most a shape or bounds from its inputs
    GRADIENT = enum.auto()  # it computes the gradient of another operator, and has a copy of that one's arguments
    LOOP_COUNTER = enum.auto()  # its integer results are in range, even in an iteration whose guards fail
    BOOKKEEPING = enum.auto()  # it maintains write-back state; listings and the debugger skip it
    AUXILIARY = enum.auto()  # it only prepares or checks the environment; graph drawings omit it

    # Effects
    PRINTS = enum.auto()  # it writes to standard output
    LOGS = enum.auto()  # its only effect is a message, on standard output or in a log file
    ASSERTS = enum.auto()  # it has no outputs, and its only effect is to raise if a condition is false
    RAISES = enum.auto()  # it always raises the exception of a `raise` statement
    CALLS_HOST = enum.auto()  # it runs a Python call of a staged program
    CALLS_CALLBACK = enum.auto()  # it runs a user's function that its argument `token` identifies
    USES_RANDOM_STREAM = enum.auto()  # it advances the thread's random stream; implied by a parameter `random`
    IMPURE = enum.auto()  # it must run each time, so constant folding must not evaluate it
    REMOVABLE = enum.auto()  # it has no effect and cannot fail, so it is dead code if its outputs are unused

    # Blobs that it writes
    UNSETS_OUTPUTS = enum.auto()  # it leaves its outputs without a value
    MAY_SKIP_OUTPUTS = enum.auto()  # it may leave an output unchanged; implied by a parameter `run`
    WRITES_UNLISTED_BLOBS = enum.auto()  # it may write blobs that are not among its outputs
    RETURNS_STOP_FLAG = enum.auto()  # its last output is true if its queue is closed, instead of an error

    # Identity, aliasing and linearity
    IDENTITY = enum.auto()  # its output equals its input, so its gradient is the identity too
    BINDING = enum.auto()  # it computes nothing, and only stores or loads an existing value
    DATA_MOVEMENT = enum.auto()  # it selects, copies or creates elements, so cost estimates ignore it
    VIEW = enum.auto()  # in NumPy, its result may share memory with its first input
    LINEAR = enum.auto()  # its gradient needs only the shapes and dtypes of its inputs

    # Queues. Except for the operator that creates it, the queue is the first input.
    CREATES_QUEUE = enum.auto()
    ENQUEUES = enum.auto()
    DEQUEUES = enum.auto()
    CLOSES_QUEUE = enum.auto()

    # Other shared objects
    CREATES_INDEX = enum.auto()  # its result numbers ids in the order of their first occurrence
    CREATES_MUTEX = enum.auto()  # its result is a stateless token

    # Behavior when axis 0 is partitioned between processes
    SHARDABLE_FILL = enum.auto()  # all rows have one distribution, which does not depend on the row count
    AVERAGES_ROWS = enum.auto()  # it may take a mean over axis 0
    SUMS_ROWS = enum.auto()  # it may take a sum over axis 0, or a mean if its argument `average` is set
    REDUCES_ROWS_NONLINEARLY = enum.auto()  # it may reduce axis 0 in a way that is not a sum of per-row terms
    COLLECTS_ROWS = enum.auto()  # it keeps a sample of the rows of all its calls


QUEUE_TRAITS = Trait.CREATES_QUEUE | Trait.ENQUEUES | Trait.DEQUEUES | Trait.CLOSES_QUEUE
# The traits that an operator such as PyFunction has for only some values of its arguments.
ARGUMENT_DEPENDENT_TRAITS = Trait.VIEW | Trait.LINEAR
