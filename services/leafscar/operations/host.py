"""The service as the command line uses it. Each method imports its own part, so that commands start fast."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from leafscar.cli.host import Host, Keys
from leafscar.errors import Unavailable
from leafscar.home import Home
from leafscar.v1.maintenance_pb2 import Check

if TYPE_CHECKING:
    from leafscar.operations.local.stack import Stack
    from leafscar.operations.settings import Settings


class ThisMachine:
    def serve(self) -> None:
        from leafscar.operations import server

        server.serve()

    def migrate(self) -> None:
        from leafscar.operations.schema import migrate_from_environment

        migrate_from_environment()

    def diagnose(self) -> Sequence[Check]:
        import asyncio

        from leafscar.operations.health.doctor import diagnose

        return asyncio.run(diagnose(self._settings("check")))

    def explain_token(self, token: str) -> Sequence[Check]:
        import asyncio

        from leafscar.operations.health.doctor import explain_token

        return asyncio.run(explain_token(self._settings("check"), token))

    def copy_checkpoints(self, source: str) -> Iterator[tuple[str, bool]]:
        from leafscar.operations import checkpoints

        return checkpoints.copy(self._settings("copy"), source)

    def create_keys(self, file: Path, name: str) -> Keys:
        from leafscar.ledger import Keyring

        return Keyring.create(file, name)

    def keys(self, file: Path) -> Keys:
        from leafscar.ledger import Keyring

        return Keyring(file)

    def local_stack(self) -> "Stack":
        from leafscar.operations.local.stack import Stack

        return Stack(Home.from_environment())

    def _settings(self, verb: str) -> "Settings":
        """What the variables name, with the local stack's servers where they name no database."""
        from leafscar.operations.settings import Settings

        if not os.environ.get("LEAFSCAR_DATABASE_URL"):
            stack = self.local_stack()
            if not stack.home.key_file.exists():
                raise Unavailable(
                    f"There is nothing to {verb}. Run `leafscar up`, or set LEAFSCAR_DATABASE_URL."
                )
            os.environ.update(stack.environment())
        return Settings.from_environment()


HOST: Host = ThisMachine()
