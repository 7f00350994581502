"""Transformations of the program IR."""
