"""The operators that staged Python lowers to."""
