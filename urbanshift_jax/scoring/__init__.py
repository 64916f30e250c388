"""Errors on arrays, for any project. `evaluation` holds what the tasks build on them."""
