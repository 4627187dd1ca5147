"""Which user the servers run as, and where they can keep files.

Neither server runs as root. When root starts them, they get an id that no account has, because other programs share
`nobody`. That id often cannot reach the folder that root chose.
"""

import grp
import os
import pwd
import stat
import tempfile
from functools import cache
from pathlib import Path
from typing import TypedDict

from leafscar.errors import FailedPrecondition

RELOCATED = Path("/var/lib/leafscar")
_NOBODY = 65534
_UNASSIGNED = range(65520, _NOBODY)  # Neither `useradd` nor systemd gives these out.


class Identity(TypedDict, total=False):
    """The arguments with which `subprocess` changes user."""

    user: int
    group: int
    extra_groups: list[int]


def server_identity() -> Identity:
    if os.geteuid() != 0:
        return {}
    return {"user": _unused_id(), "group": _unused_id(), "extra_groups": []}


def named_identity() -> Identity:
    """The identity for a program that needs a user name. Its group still keeps other programs of `nobody` out."""
    return server_identity() | {"user": _NOBODY} if os.geteuid() == 0 else {}


def is_ours(user: int) -> bool:
    """Whether a stack's file or process can have this owner. Root's servers of 0.1 and 0.2 ran as `nobody`."""
    return user in (os.geteuid(), server_identity().get("user"), named_identity().get("user"))


@cache
def _unused_id() -> int:
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    for candidate in _UNASSIGNED:
        if candidate not in taken:
            return candidate
    raise FailedPrecondition(
        "The servers cannot run as root, and no id is free for them. Run as another user."
    )


def hand_over(*paths: Path) -> None:
    """Makes the servers' user the owner of each path."""
    if identity := server_identity():
        for path in paths:
            os.chown(path, identity["user"], identity["group"], follow_symlinks=False)


def hand_over_tree(folder: Path) -> None:
    hand_over(*folder.rglob("*"), folder)  # The folder is last, so its owner tells that all is done.


def own_folder(path: Path) -> None:
    """Makes the folder if need be. Refuses one that belongs to another user, or to all as /tmp does."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = path.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
        raise FailedPrecondition(
            f"{path} is another user's folder, or a shared one. Name a folder of your own."
        )


def close(folder: Path) -> None:
    """Restricts a folder to its owner. The servers' user may still traverse it."""
    if identity := server_identity():
        os.chown(folder, -1, identity["group"])
    folder.chmod(0o710 if identity else 0o700)


def private_folder(path: Path) -> Path:
    """Makes a folder that only the servers' user can enter. Refuses one that someone else put there."""
    try:
        path.mkdir(mode=0o700)
    except FileExistsError:
        found = path.lstat()
        if not stat.S_ISDIR(found.st_mode) or not is_ours(found.st_uid):
            raise FailedPrecondition(f"{path} is not a folder of this user's. Remove it.") from None
        path.chmod(0o700)
    if (identity := server_identity()) and path.stat().st_uid != identity["user"]:
        hand_over_tree(path)
    return path


def state_folder(path: Path) -> Path:
    """A private folder at `path` or, if the servers cannot get there, one that `path` links to."""
    if path.is_symlink() and not path.exists():
        raise FailedPrecondition(
            f"{path} links to {path.readlink()}, which is gone. "
            "Put that folder back, or remove the link to start afresh."
        )
    if os.geteuid() == 0 and not path.exists() and not _open_to_servers(path.parent):
        RELOCATED.mkdir(parents=True, exist_ok=True)
        RELOCATED.chmod(0o711)
        path.symlink_to(tempfile.mkdtemp(prefix="state-", dir=RELOCATED))
    return private_folder(path.resolve())


def _open_to_servers(folder: Path) -> bool:
    return all(
        found.st_mode & (stat.S_IXGRP if found.st_gid == _unused_id() else stat.S_IXOTH)
        for found in map(Path.stat, (folder, *folder.parents))
    )
