"""The evaluator: it walks the syntax tree, and does at build time only what has no effect outside the heap."""
