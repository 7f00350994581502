"""The named operators, by subject."""
