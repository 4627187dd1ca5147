"""Lets a call that was written for release 0.1.0 reach a class or a method whose parameters have changed."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Called = TypeVar("Called", bound=Callable[..., Any])
Arguments = tuple[object, ...]


def also_takes(convert: Callable[..., Arguments]) -> Callable[[Called], Called]:
    """`convert` has the parameters of then, and returns the arguments of now. It gets the calls that fit it better."""
    then = inspect.signature(convert)

    def either(method: Callable[..., Any]) -> Callable[..., Any]:
        now = inspect.signature(method)

        @wraps(method)
        def call(self: object, /, *args: object, **kwargs: object) -> Any:
            if (fit := _fit(then, args, kwargs)) >= 0 and fit > _fit(now, (self, *args), kwargs):
                return method(self, *convert(*args, **kwargs))
            return method(self, *args, **kwargs)

        vars(call)["released"] = then
        return call

    def decorate(called: Any) -> Any:
        if not inspect.isclass(called):
            return either(called)
        called.__init__ = either(called.__init__)  # type: ignore[method-assign]
        return called

    return cast(Callable[[Called], Called], decorate)


def _fit(signature: inspect.Signature, args: Arguments, kwargs: dict[str, object]) -> int:
    """How many arguments are of the class that their parameter names, or -1 if the call cannot be made."""
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return -1
    return sum(signature.parameters[name].annotation in type(value).__mro__ for name, value in given.items())
