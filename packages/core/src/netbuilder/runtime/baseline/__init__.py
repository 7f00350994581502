"""The baseline tier: a loop nest as a generated Python function, for runs that are too short to amortize compilation.

`categories` defines the types that the tier distinguishes, `analysis` infers them for each blob, `templates` has the
Python form of the common operators, `generator` emits the function, and `tier` decides when to run it. A generated
statement that raises has changed nothing, so the instruction loop executes that instruction again.
"""
