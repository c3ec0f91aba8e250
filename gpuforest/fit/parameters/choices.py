"""The kinds of value that a parameter may take, and the error for any other."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Choice(NamedTuple):
    """One kind of value that a parameter may take: its description for errors, and a test for
    it."""

    words: str
    test: Callable[[Any], bool]


def is_integer(value: object) -> bool:
    """Return whether the value is an integer of Python or NumPy, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(low: int, high: float = math.inf) -> Choice:
    """Return the rule that a parameter may be an integer from `low` to `high`."""
    words = f"an integer of at least {low}" if high == math.inf else f"an integer, {low} to {high}"
    return Choice(words, lambda value: is_integer(value) and low <= value <= high)


def number(words: str, test: Callable[[Any], bool], but: type | tuple[()] = ()) -> Choice:
    """Return the rule that a parameter may be a real number that passes `test` and is not of the
    type `but`. Error messages describe it by `words`."""
    return Choice(words, lambda v: isinstance(v, Real) and not isinstance(v, but) and test(v))


def instance(words: str, *kinds: type) -> Choice:
    """Return the rule that a parameter may be of these types, which messages call `words`."""
    return Choice(words, lambda value: isinstance(value, kinds))


def just(only: Hashable) -> Choice:
    """Return the rule that a parameter may be this one value."""
    return Choice(repr(only), lambda value: isinstance(value, type(only)) and value == only)


NONE, FLAG = just(None), instance("a bool", bool, np.bool_)
FRACTION = number("a float in (0, 1]", lambda value: 0 < value <= 1, but=Integral)
PROPER_FRACTION = number("a float in (0, 1)", lambda value: 0 < value < 1, but=Integral)
POSITIVE = number("a positive float", lambda value: 0 < value < math.inf, but=Integral)
UP_TO_HALF = number("a number in [0, 0.5]", lambda value: 0 <= value <= 0.5)
AMOUNT = number("a finite number of at least 0", lambda value: 0 <= value < math.inf)
NONZERO = Choice("a nonzero integer", lambda value: is_integer(value) and value != 0)
GENERATOR = instance("a NumPy RandomState", np.random.RandomState)
COLUMNS = Choice("a list of columns, a mask", lambda value: np.ndim(np.asarray(value, object)) == 1)
BY_LABEL = instance("a dict of weights by label", Mapping)


def choices_of(record: type) -> dict[str, Sequence[Choice]]:
    """Return the values that each field of a record may take, as its annotation lists them."""
    return {
        name: getattr(hint, "__metadata__", ()) for name, hint in record.__annotations__.items()
    }


def require_allowed(
    given: Mapping[str, Any], allowed: Mapping[str, Sequence[Choice]], owner: str
) -> None:
    """Raise a ValueError if a given parameter has listed choices, and is none of them.

    `owner` is the estimator's name, for the message.
    """
    for name, value in given.items():
        if (choices := allowed.get(name)) and not any(choice.test(value) for choice in choices):
            *others, last = (choice.words for choice in choices)
            words = f"{', '.join(others)} or {last}" if others else last
            raise ValueError(f"The {name!r} parameter of {owner} must be {words}. Got {value!r}.")
