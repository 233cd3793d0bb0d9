"""One TOML table, read key by key, so that every fault names its place and its remedy."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from onelane.jobs.config.names import nearest
from onelane.jobs.errors import ConfigError

T = TypeVar("T")
D = TypeVar("D")


class Table:
    """A table and the dotted path that leads to it."""

    def __init__(self, values: dict[str, object], place: str = "") -> None:
        self._values = values
        self.place = place

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def allow(self, keys: Collection[str]) -> None:
        """Refuse any other key."""
        for key in self:
            if key not in keys:
                raise self.fault(key, f"unknown key. {self._instead_of(key, keys)}")

    def get(self, key: str, convert: Callable[[object], T], default: D) -> T | D:
        """A key's value, through a function that raises ValueError with the remedy."""
        try:
            return convert(self._values[key]) if key in self._values else default
        except ValueError as error:
            raise self.fault(key, str(error)) from None

    def require(self, key: str, convert: Callable[[object], T], example: str = '"…"') -> T:
        value = self.get(key, convert, None)
        if value is None:
            raise self.fault(key, f"missing. Add a line such as {key} = {example}")
        return value

    def keys_of(self, kind: Callable[[object], str]) -> Iterator[str]:
        """The keys of a table whose keys are the user's own, each checked as a value of that kind would be."""
        for key in self:
            try:
                if kind(key) != key:
                    raise ValueError("has a space in it. Remove that.")
            except ValueError as error:
                raise self.fault(key, str(error)) from None
            yield key

    def holds_table(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def table(self, key: str) -> "Table":
        """The table under a key, which is empty if it was left out."""
        values = self._values.get(key, {})
        if not isinstance(values, dict):
            raise self.fault(key, f"must be a table. Put its keys under the heading [{self._path(key)}].")
        return Table(values, self._path(key))

    def fault(self, key: str, message: str) -> ConfigError:
        return ConfigError(f"{self._path(key)}: {message}")

    def _instead_of(self, key: str, keys: Collection[str]) -> str:
        if near := nearest(key, keys):
            return f'Did you mean "{near}"?'
        if self.holds_table(key) and "." in self.place:
            hint = 'A name with a dot needs quotes, as in [projects."example.com"].'
        else:
            hint = "A key belongs to the nearest [heading] above it."
        return f"The keys here are {', '.join(sorted(keys))}. {hint}"

    def _path(self, key: str) -> str:
        written = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else f'"{key}"'
        return f"{self.place}.{written}" if self.place else written
