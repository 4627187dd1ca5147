"""A local stack's backup: a folder with a dump of its database, its archive, its checkpoints and perhaps its keys."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.home import Home
from leafscar.ledger import Keyring
from leafscar.ledger.checkpoints.stores import Folder, lacking
from leafscar.operations.local import account
from leafscar.operations.local.postgres import Postgres

FORMAT = 1
_ABOUT, _DUMP = "backup.json", "leafscar.dump"


@dataclass(frozen=True)
class Backup:
    folder: Path

    def write(self, home: Home, database_url: str, *, with_keys: bool) -> None:
        """The description is written last, so an interrupted backup is not mistaken for a complete one."""
        if self.folder.exists() and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise InvalidArgument(f"{self.folder} exists, and is not an empty folder. Name a new one.")
        if any(map(self.folder.resolve().is_relative_to, (home.checkpoints, home.archive))):
            raise InvalidArgument("A backup cannot go in the checkpoint folder, or in the archive.")
        account.own_folder(self.folder)
        self.folder.chmod(0o700)
        dump = self.folder / _DUMP
        dump.touch(mode=0o600)
        _run("pg_dump", "--format=custom", "--exclude-table-data=sessions", f"--file={dump}", database_url)
        _add_missing(home.archive, self._as_home.archive)
        _add_missing(home.checkpoints, self._as_home.checkpoints)
        if with_keys:
            shutil.copy(home.key_file, self._as_home.key_file)
        about = {
            "leafscarBackup": FORMAT,
            "release": version("leafscar"),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "verifierKeys": Keyring(home.key_file).verifier_keys,
            "sha256": _sha256(dump),
        }
        (self.folder / _ABOUT).write_text(json.dumps(about, indent=1))

    def check(self, home: Home) -> None:
        """Checks that the backup is complete, and fits this home. Changes nothing."""
        try:
            about = json.loads((self.folder / _ABOUT).read_bytes())
            known, digest, needed = (
                about["leafscarBackup"] == FORMAT,
                about["sha256"],
                [*about["verifierKeys"]],
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise InvalidArgument(
                f"{self.folder} is not a backup, or is an incomplete one: its {_ABOUT} cannot be read."
            ) from None
        if not known:
            raise FailedPrecondition("A newer release made this backup. Restore it with that release.")
        if not (dump := self.folder / _DUMP).is_file() or _sha256(dump) != digest:
            raise FailedPrecondition(
                f"{dump} is damaged, or is not the file that was backed up. Nothing was changed."
            )
        if not (key_file := home.key_file if home.key_file.exists() else self._as_home.key_file).exists():
            raise FailedPrecondition(
                f"This backup has no keys. Put its ledger's key file at {home.key_file}."
            )
        if (held := Keyring(key_file).verifier_keys)[:1] != needed[:1]:
            raise FailedPrecondition(
                f"{home.path} holds another ledger than this backup's. Set LEAFSCAR_HOME to a new folder."
            )
        if held[: len(needed)] != needed:
            raise FailedPrecondition(
                f"{key_file} lacks keys that this backup needs. Put the newest key file there."
            )

    def furnish(self, home: Home) -> None:
        """Keys, checkpoints and the archive are never rolled back: the home gets only those that it lacks."""
        if not home.key_file.exists():
            home.key_file.touch(mode=0o600)
            shutil.copyfile(self._as_home.key_file, home.key_file)
        _add_missing(self._as_home.checkpoints, home.checkpoints)
        _add_missing(self._as_home.archive, home.archive)

    def load(self, database_url: str) -> None:
        _run(
            "pg_restore", "--exit-on-error", f"--dbname={database_url}", str((self.folder / _DUMP).absolute())
        )

    @property
    def _as_home(self) -> Home:
        return Home(self.folder)


def _add_missing(source: Path, target: Path) -> None:
    for file in lacking(Folder(source, sys.maxsize), Folder(target)):
        Folder(target).write_once(file.name, file.versions[0]())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _run(program: str, *arguments: str) -> None:
    """Runs the server's own copy of the program, because an older version would refuse to work with it."""
    done = subprocess.run([Postgres.binary(program), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise FailedPrecondition(f"{program} failed:\n{done.stderr.strip()}")
