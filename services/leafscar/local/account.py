"""Who the servers run as, and where they can keep files.

Neither server runs as root. Started by root they become `nobody`, which often cannot
reach the folder that root chose.
"""

import os
import pwd
import stat
import tempfile
from pathlib import Path
from typing import TypedDict

from leafscar.errors import FailedPrecondition

RELOCATED = Path("/var/lib/leafscar")


class Identity(TypedDict, total=False):
    """The arguments with which `subprocess` changes user."""

    user: int
    group: int
    extra_groups: list[int]


def server_identity() -> Identity:
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise FailedPrecondition(
            "The servers cannot run as root, and there is no user `nobody`. Add it, or run as another user."
        ) from None
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(*paths: Path) -> None:
    """Makes the servers' user the owner of each path."""
    if identity := server_identity():
        for path in paths:
            os.chown(path, identity["user"], identity["group"], follow_symlinks=False)


def private_folder(path: Path) -> Path:
    """Makes a folder that only the servers' user can enter. Refuses one that someone else put there."""
    try:
        path.mkdir(mode=0o700)
    except FileExistsError:
        found = path.lstat()
        owners = {os.geteuid(), server_identity().get("user")}
        if not stat.S_ISDIR(found.st_mode) or found.st_uid not in owners:
            raise FailedPrecondition(f"{path} is not a folder of this user's. Remove it.") from None
        path.chmod(0o700)
    hand_over(path)
    return path


def state_folder(path: Path) -> Path:
    """A private folder at `path` or, if the servers cannot get there, one that `path` links to."""
    if path.is_symlink():
        if not path.exists():
            raise FailedPrecondition(
                f"{path} links to {path.readlink()}, which is gone. "
                "Put that folder back, or remove the link to start afresh."
            )
        return path.resolve()
    if os.geteuid() == 0 and not path.exists() and not _open_to_others(path.parent):
        RELOCATED.mkdir(parents=True, exist_ok=True)
        RELOCATED.chmod(0o711)
        path.symlink_to(private_folder(Path(tempfile.mkdtemp(prefix="state-", dir=RELOCATED))))
        return path.resolve()
    return private_folder(path)


def _open_to_others(folder: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))
