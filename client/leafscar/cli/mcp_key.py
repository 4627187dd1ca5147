"""The API key with which `leafscar mcp` searches the local stack. It has only the search role.

It is created on first use, and kept in the home. No new key is created while that file exists, so a revocation lasts.
"""

import json
import secrets
from collections.abc import Iterable

from leafscar.cli.stack import local_client
from leafscar.home import Home
from leafscar.v1.access_pb2 import CreateApiKeyRequest, Grant, GrantRoleRequest
from leafscar.v1.common_pb2 import ROLE_SEARCH
from leafscar.v1.maintenance_pb2 import LostChange


def token(home: Home) -> str:
    import fcntl  # Windows lacks it, and has no local stack.

    home.mcp_key_file.touch(mode=0o600)
    with home.mcp_key_file.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Servers that start together share one key.
        if not (key := _read(home)):
            json.dump(key := _create(), file)
    return key["token"]


def forget_if_lost(home: Home, changes: Iterable[LostChange]) -> None:
    """Deletes the key's file if a restore lost the key. A revoked key or role is not listed as lost."""
    lost = "\n".join(change.description for change in changes if not change.restored)
    if (key := _read(home)) and key["id"] in lost and f"key:{key['name']} on * " in lost:
        home.mcp_key_file.unlink()


def _read(home: Home) -> dict[str, str]:
    try:
        return dict(json.loads(home.mcp_key_file.read_text()))
    except (FileNotFoundError, ValueError):
        return {}


def _create() -> dict[str, str]:
    name = f"mcp-{secrets.token_hex(4)}"  # Keys of one name share their roles.
    with local_client() as admin:
        key = admin.access.CreateApiKey(CreateApiKeyRequest(name=name))
        grant = Grant(principal=f"key:{name}", role=ROLE_SEARCH)
        admin.access.GrantRole(GrantRoleRequest(corpus="*", grant=grant))
    return {"id": key.id, "name": name, "token": key.token}
