"""A small simulated city, read in memory."""

from functools import cache

from tests import examples
from urbanshift_jax.commands.request import Request
from urbanshift_jax.landuse import simulate


@cache
def _tables():
    return simulate.simulate(blocks=60, periods=3, sectors=2)


def tables():
    """Surveys of 2016, 2018, 2020 and 2022. The frames are copies, free to edit."""
    return {name: frame.copy() for name, frame in _tables().items()}


def request(given=None, **overrides):
    """Keys are dotted by `__`."""
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    return Request.open({"task": "landuse", **(given or tables())}, overrides=dotted)


@cache
def example():
    """The city that `init` writes, with two folds."""
    return examples.request("landuse", splits__folds=2)


@cache
def trained_example():
    return examples.trained(example(), example().read())
