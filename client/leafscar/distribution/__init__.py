"""What is installed: `leafscar`, which holds everything, or `leafscar-client` with some of its extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from leafscar.errors import FailedPrecondition


class NotInstalled(FailedPrecondition, ImportError):
    """A needed package or extra is not installed. The message says what to install."""


def version() -> str:
    from importlib import metadata  # It is slow to load.

    try:
        return metadata.version("leafscar")
    except metadata.PackageNotFoundError:
        return metadata.version("leafscar-client")


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wraps imports that only this extra of `leafscar-client` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise NotInstalled(
            f"This needs the `{name}` extra of leafscar-client, as there is no module {error.name!r}. "
            f"In a checkout of Leafscar's repository, run: pip install './client[{name}]'"
        ) from None
