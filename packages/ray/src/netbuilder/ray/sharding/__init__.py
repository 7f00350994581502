"""Training with parameter servers. These modules only build tasks, so any session can run the result."""
