"""Docstrings that share text. `$name` in one stands for the entry of that name in a glossary.

An entry named `Class.name` holds only for that class and its subclasses. In a class's docstring,
`$parameters` stands for the entries of its constructor's parameters, with their defaults.
"""

import inspect
import re
from typing import TypeVar

Documented = TypeVar("Documented")


class SharedText:
    """A decorator that fills in the docstrings of a function, or of a class and its members."""

    def __init__(self, glossary: str | None) -> None:  # None under python -OO.
        """Read a glossary, where each entry is a line `$name` and the text up to a blank line."""
        self._entries = dict(re.findall(r"(?ms)^\$([\w.]+)\n(.*?)\n$", glossary or ""))

    def __call__(self, owner: Documented) -> Documented:
        """Replace each `$name` in the docstrings of `owner`, and return `owner`."""
        for member in owner, *vars(owner).values():
            if isinstance(member, property) or member is owner or inspect.isfunction(member):
                text = inspect.cleandoc(member.__doc__ or "")
                filled = re.sub(r"\$(\w+)", lambda found: self._entry(found[1], owner), text)
                member.__doc__ = filled or None
        return owner

    def _entry(self, name: str, owner: object) -> str:
        """Return the text that `$name` stands for in a docstring of this class or function."""
        if name == "parameters" and isinstance(owner, type):
            return "\n".join(
                self._entry(key, owner).replace("\n", f", default={parameter.default!r}\n", 1)
                for key, parameter in inspect.signature(owner).parameters.items()
            )
        keys = (f"{base.__name__}.{name}" for base in getattr(owner, "__mro__", ()))
        return self._entries[next(filter(self._entries.__contains__, keys), name)]
