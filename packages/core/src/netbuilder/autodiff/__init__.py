"""Reverse-mode differentiation of programs. A backward pass consists of ordinary operators, If and While.

`vjp` differentiates one operator, `backward_pass` a straight-line sequence, and `control_flow` a loop or a branch.
Staged Python adapts itself to these in `staging.gradients`, and nets do so in `nets`.
"""
