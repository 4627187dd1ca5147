"""`access` and `api-key`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    JsonFlag,
    connect,
    console,
    errors,
    one_line,
    print_fields,
    print_json,
    print_table,
    when,
)
from leafscar.errors import InvalidArgument, NotFound
from leafscar.harness.names import phrase
from leafscar.v1 import access_pb2 as api
from leafscar.v1.common_pb2 import ROLE_DELEGATE, Role

if TYPE_CHECKING:
    from leafscar.client import Client

access_app = typer.Typer(help="Grant, revoke and list roles.", no_args_is_help=True)
api_key_app = typer.Typer(help="Create, revoke and list API keys.", no_args_is_help=True)


class RoleName(StrEnum):
    SEARCH = "search"
    INGEST = "ingest"
    REVIEW = "review"
    AUDIT = "audit"
    OVERSIGHT = "oversight"
    RECORDS = "records"
    DELEGATE = "delegate"
    ADMIN = "admin"

    @property
    def value_in_api(self) -> Role.ValueType:
        return Role.Value(f"ROLE_{self.name}")


Scope = Annotated[str, typer.Argument(metavar="CORPUS", help="A corpus's name, or '*' for every corpus.")]
Principal = Annotated[
    str, typer.Argument(metavar="PRINCIPAL", help="oidc:SUBJECT, cert:NAME, key:NAME or group:NAME.")
]
RoleArgument = Annotated[
    RoleName,
    typer.Argument(
        metavar="ROLE", help="search, ingest, review, audit, oversight, records, delegate or admin."
    ),
]


@access_app.command()
def grant(
    ctx: typer.Context,
    corpus: Scope,
    principal: Principal,
    role: RoleArgument,
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", help="For a delegate: a group that it may vouch for. May be repeated."),
    ] = None,
    any_group: Annotated[
        bool, typer.Option("--any-group", help="For a delegate: it may vouch for every group.")
    ] = False,
) -> None:
    """Give a principal a role on a corpus."""
    granted = api.Grant(principal=principal, role=role.value_in_api, groups=groups, any_group=any_group)
    with connect(ctx) as client:
        client.access.GrantRole(api.GrantRoleRequest(corpus=corpus, grant=granted))
    console.print(one_line(f"{principal} has the {role} role on {corpus}{_reach(granted)}."))


@access_app.command()
def revoke(ctx: typer.Context, corpus: Scope, principal: Principal, role: RoleArgument) -> None:
    """Revoke a role. Runs that need it fail at their next step."""
    revoked = api.Grant(principal=principal, role=role.value_in_api)
    with connect(ctx) as client:
        client.access.RevokeRole(api.RevokeRoleRequest(corpus=corpus, grant=revoked))
    console.print(one_line(f"{principal} no longer has the {role} role on {corpus}."))


@access_app.command("list")
def list_grants(ctx: typer.Context, corpus: Scope, as_json: JsonFlag = False) -> None:
    """List the grants on a corpus."""
    from leafscar.client import pages

    with connect(ctx) as client:
        listing = pages(client.access.ListGrants, api.ListGrantsRequest(corpus=corpus))
        grants = [each for page in listing for each in page.grants]
    if as_json:
        return print_json(*grants)
    print_table(
        ("Principal", "Role"),
        ((each.principal, phrase(Role, each.role) + _reach(each)) for each in grants),
        empty="No grants.",
    )


@access_app.command()
def whoami(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Show your identity, as the service verified it."""
    with connect(ctx) as client:
        caller = client.access.WhoAmI(api.WhoAmIRequest())
    if as_json:
        return print_json(caller)
    print_fields(
        {
            "Principal": caller.principal,
            "User": caller.user,
            "Groups": ", ".join(caller.groups),
            "In events": caller.actor,
        }
    )


@api_key_app.command("create")
def create_key(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The key identifies the principal key:NAME.")],
    group: Annotated[list[str] | None, typer.Option(help="A group for the key. May be repeated.")] = None,
    days: Annotated[
        int | None, typer.Option(min=1, max=36500, help="The key expires after this many days.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create an API key, and print its token. The token is not stored, so it cannot be shown again."""
    with connect(ctx) as client:
        created = client.access.CreateApiKey(api.CreateApiKeyRequest(name=name, groups=group, days=days or 0))
    if as_json:
        return print_json(created)
    print(created.token)
    errors.print(
        one_line(f"Made key {created.id}. Give it a role: leafscar access grant CORPUS key:{name} search")
    )


@api_key_app.command("revoke")
def revoke_key(
    ctx: typer.Context,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key's name, or its id from `api-key list`.")],
) -> None:
    """Revoke an API key. Revoking the last key of a name also revokes that name's roles."""
    with connect(ctx) as client:
        key_id = _id_of(key, _working_keys(client))
        client.access.RevokeApiKey(api.RevokeApiKeyRequest(id=key_id))
    console.print(one_line(f"Revoked {key_id}."))


@api_key_app.command("list")
def list_keys(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the API keys that have not been revoked."""
    with connect(ctx) as client:
        keys = _working_keys(client)
    if as_json:
        return print_json(*keys)
    rows = (
        (each.id, each.name, ", ".join(each.groups), when(each.create_time), _expiry(each)) for each in keys
    )
    print_table(("Id", "Name", "Groups", "Created", "Expires"), rows, empty="No API keys.")


def _expiry(key: api.ApiKey) -> str:
    return when(key.expire_time) if key.HasField("expire_time") else "never"


def _working_keys(client: "Client") -> list[api.ApiKey]:
    from leafscar.client import pages

    listing = pages(client.access.ListApiKeys, api.ListApiKeysRequest())
    return [key for page in listing for key in page.api_keys]


def _id_of(wanted: str, keys: list[api.ApiKey]) -> str:
    """An id wins over a name, so that every key can be singled out."""
    if any(key.id == wanted for key in keys):
        return wanted
    match [key for key in keys if wanted in (key.name, f"key:{key.name}")]:
        case []:
            raise NotFound(f"No API key that still works has the name or id {wanted!r}.")
        case [only]:
            return only.id
        case named:
            choices = ", ".join(f"{key.id} (made {when(key.create_time)})" for key in named)
            raise InvalidArgument(f"{len(named)} keys have the name {wanted!r}. Give one id: {choices}.")


def _reach(grant: api.Grant) -> str:
    if grant.role != ROLE_DELEGATE:
        return ""
    return f" for {'any group' if grant.any_group else ', '.join(grant.groups) or 'no group'}"
