"""Analyses of the program IR."""
