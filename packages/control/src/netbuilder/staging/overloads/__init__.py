"""What Python's and NumPy's functions mean on run-time values."""
