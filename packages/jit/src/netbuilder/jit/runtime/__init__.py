"""The support that generated code and its executor need at run time."""
