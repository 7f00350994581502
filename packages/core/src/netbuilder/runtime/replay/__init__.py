"""Record and replay: the state of a run at an earlier loop iteration.

A `Recorder` adds snapshots to a `Recording`, each with a journal of the results of the operators that cannot be run
again. A `Replayer` continues from a snapshot on new slots, with the same control-flow graph and the same native code.
"""
