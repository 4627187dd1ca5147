"""What the commands need of the full install. `leafscar.operations.host` provides it, and the light client lacks it."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from leafscar.distribution import NotInstalled
from leafscar.home import Home, Replaced, Status
from leafscar.v1.maintenance_pb2 import Check

if TYPE_CHECKING:
    from leafscar.proof.notes import Signer


class Host(Protocol):
    def serve(self) -> None: ...

    def migrate(self) -> None: ...

    def diagnose(self) -> Sequence[Check]:
        """Checks what the variables name, with the local stack's servers where they name no database."""

    def explain_token(self, token: str) -> Sequence[Check]:
        """Checks an OIDC token against the same settings."""

    def copy_checkpoints(self, source: str) -> Iterator[tuple[str, bool]]:
        """Yields each file that the target lacked, and whether it was authentic and so was copied."""

    def create_keys(self, file: Path, name: str) -> "Keys": ...

    def keys(self, file: Path) -> "Keys": ...

    def local_stack(self) -> "Stack": ...


class Keys(Protocol):
    @property
    def signer(self) -> "Signer": ...

    @property
    def verifier_keys(self) -> Sequence[str]: ...

    def rotate(self, after_seconds: float) -> None: ...


class Stack(Protocol):
    home: Home

    def up(self, progress: Callable[[str], None], /) -> Status: ...

    def back_up(self, folder: Path, *, with_keys: bool) -> None: ...

    def restore(self, folder: Path, progress: Callable[[str], None], /) -> Replaced: ...

    def down(self) -> None: ...

    def status(self) -> Status: ...


def host() -> Host:
    try:
        found: Host = import_module("leafscar.operations.host").HOST
    except ModuleNotFoundError as error:
        if error.name != "leafscar.operations":
            raise
        raise NotInstalled(
            "This command needs the full `leafscar` package, and only leafscar-client is installed. "
            "In a checkout of Leafscar's repository, run: pip uninstall leafscar-client && pip install ."
        ) from None
    return found
