"""The run-time side of staged code: reading Python objects into blobs, writing blobs back, and calling Python."""
