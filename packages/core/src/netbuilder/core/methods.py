"""The operator methods. Type checkers and editors read them from `methods.pyi`; at run time `__getattr__` has them."""


class OperatorMethods:
    """Base class of the objects that have one method for each operator."""
