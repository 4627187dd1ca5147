"""The service as the command line uses it. Each method imports its own part, so that commands start fast."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from leafscar.cli.host import Host, Keys
from leafscar.errors import Unavailable
from leafscar.home import Home
from leafscar.v1.maintenance_pb2 import Check

if TYPE_CHECKING:
    from leafscar.local.stack import Stack


class ThisMachine:
    def serve(self) -> None:
        from leafscar.app import server

        server.serve()

    def migrate(self) -> None:
        from leafscar.app.schema import migrate_from_environment

        migrate_from_environment()

    def diagnose(self) -> Sequence[Check]:
        import asyncio

        from leafscar.app.doctor import diagnose
        from leafscar.app.settings import Settings

        if not os.environ.get("LEAFSCAR_DATABASE_URL"):
            stack = self.local_stack()
            if not stack.home.key_file.exists():
                raise Unavailable(
                    "There is nothing to check. Run `leafscar up`, or set LEAFSCAR_DATABASE_URL."
                )
            os.environ.update(stack.environment())
        return asyncio.run(diagnose(Settings.from_environment()))

    def create_keys(self, file: Path, name: str) -> Keys:
        from leafscar.ledger.keys import Keyring

        return Keyring.create(file, name)

    def keys(self, file: Path) -> Keys:
        from leafscar.ledger.keys import Keyring

        return Keyring(file)

    def local_stack(self) -> "Stack":
        from leafscar.local.stack import Stack

        return Stack(Home.from_environment())


HOST: Host = ThisMachine()
