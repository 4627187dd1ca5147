"""A dependency container for the parts of one replica, one of each class."""

from inspect import signature
from typing import Any, TypeVar

T = TypeVar("T")


class Container:
    """A part declares its dependencies in its constructor's annotations, so `wiring` supplies only the rest."""

    def __init__(self, *parts: object) -> None:
        self._parts: dict[type, Any] = {type(part): part for part in parts}

    def __getitem__(self, kind: type[T]) -> T:
        """The replica's part of that class, which is made now if it has none."""
        part: T = self._parts[kind] if kind in self._parts else self.make(kind)
        return part

    def make(self, kind: type[T], **given: object) -> T:
        """Makes the part. Each required argument that is not given is the part of its annotated class."""
        if kind in self._parts:
            raise TypeError(
                f"{kind.__name__} was needed before operations/wiring.py made it. Make it earlier."
            )
        for name, parameter in signature(kind).parameters.items():
            if name not in given and parameter.default is parameter.empty:
                if not parameter.annotation.__module__.startswith("leafscar."):
                    raise TypeError(f"{kind.__name__} needs `{name}`. Give it in operations/wiring.py.")
                given[name] = self[parameter.annotation]
        part = self._parts[kind] = kind(**given)
        return part
