"""Checkpoints of jobs: their files, the state in them, and the checks that precede resuming."""
