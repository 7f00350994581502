"""Program execution.

A `Run` lowers the steps of a plan and binds their blobs to the slots of a `Store`. The `Interpreter` executes each
thread, and transfers control to generated Python (`baseline`) or to native code (`tiering`) and back. Feeds, fetches,
pauses and cancellation take effect at safepoints.
"""
