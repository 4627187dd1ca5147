"""The gate. Every RPC passes through it to authenticate the caller, find the target and check the caller's role."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.doors.bodies import Bodies
from leafscar.doors.fields import asked, named
from leafscar.doors.target import Target, no_run, target_of
from leafscar.errors import (
    FailedPrecondition,
    InvalidArgument,
    PermissionDenied,
    Unauthenticated,
    Unavailable,
)
from leafscar.governance.access.identity import Identity, acting_for
from leafscar.governance.access.permissions import (
    EVERY_CORPUS,
    USERS_ROLES,
    Caller,
    Permissions,
    Roles,
    granting,
)
from leafscar.governance.access.reading import Grantee, Reader
from leafscar.governance.access.refusals import Refusals
from leafscar.governance.access.users import Users, named_in
from leafscar.ledger import Author, Keyring, Ledger
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.limits import excess
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import Party, party
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_OVERSIGHT, ROLE_SEARCH, Role
from leafscar.v1.events_pb2 import Request
from leafscar.v1.options_pb2 import PART_CORPUS, PART_REQUEST_ID

F = TypeVar("F", bound=Callable[..., Any])

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-.*")
_UNKNOWN = Party("not yet known")
_SEARCHES = "Search", "RunSearch"
"""Their bodies are small and their callers in a hurry, so a recent API key is looked up only with their target."""


class Rule(NamedTuple):
    roles: frozenset[Role.ValueType]
    """The caller needs any one of these. If the set is empty, any authenticated caller is admitted."""
    while_halted: bool
    throughout: bool = False
    """For a stream: check the caller's API key and roles again before each message."""


def needs(*roles: Role.ValueType, while_halted: bool = False, throughout: bool = False) -> Callable[[F], F]:
    """Declares who may call an RPC. The service does not start if an RPC lacks this decorator.

    The `part` options in the protos say on which corpus the role is needed. The search role gives access only to the
    caller's own runs.
    """

    def declare(method: F) -> F:
        method.__dict__["rule"] = Rule(frozenset(roles), while_halted, throughout)
        return method

    return declare


class Credentials(NamedTuple):
    authorization: str
    certificate: bytes | None
    traceparent: str
    user: str | None = None
    user_groups: str | None = None

    @classmethod
    def of(cls, headers: Iterable[tuple[str, str]], certificate: bytes | None) -> "Credentials":
        found: dict[str, str] = {}
        for name, text in headers:
            # A gateway may have added its own header beside one that its caller sent.
            if name in found and name.startswith("leafscar-"):
                raise InvalidArgument(f"The call has `{name}` twice.")
            found[name] = text
        user, groups = found.get("leafscar-user"), found.get("leafscar-user-groups")
        return cls(found.get("authorization", ""), certificate, found.get("traceparent", ""), user, groups)


@dataclass(frozen=True)
class CallContext:
    """What the gate hands to a servicer."""

    method: str
    caller: Caller
    author: Author
    roles: Roles
    found: Corpus | None
    run: str
    others: Sequence[Corpus]
    """The request's further corpora, or its run's. `roles` are those that the caller has on all."""
    grantee: Grantee | None

    @property
    def is_admin(self) -> bool:
        return ROLE_ADMIN in self.roles

    @property
    def reader(self) -> Reader:
        return Reader.of(self.caller, self.roles, self.grantee)

    @property
    def corpus(self) -> Corpus:
        """The request's corpus, even if it was deleted: audits and erasure still work on a deleted corpus."""
        if self.found is None:
            raise InvalidArgument("Name a corpus.")
        return self.found

    @property
    def live_corpus(self) -> Corpus:
        if self.corpus.deleted:
            raise catalog.not_found(self.corpus.name)
        return self.corpus

    @property
    def corpora(self) -> list[Corpus]:
        return list({each.id: each for each in (self.corpus, *self.others)}.values())

    @property
    def live_corpora(self) -> list[Corpus]:
        for corpus in self.corpora:
            if corpus.deleted:
                raise catalog.not_found(corpus.name)
        return self.corpora


@dataclass(frozen=True)
class Gate:
    ledger: Ledger
    identity: Identity
    permissions: Permissions
    users: Users
    refusals: Refusals
    checkpointer: Checkpointer
    telemetry: Telemetry
    bodies: Bodies
    prefetch: Callable[[Message], Awaitable[None]]

    async def identify(self, method: str, credentials: Credentials) -> Caller:
        """Needs only the headers, so it comes before the body is read."""
        party.set(_UNKNOWN)
        try:
            caller = await self.identity.verify(
                credentials.authorization, credentials.certificate, presume=method in _SEARCHES
            )
        except Unauthenticated:
            self.refuse("", method, None)
            raise
        if user := named_in(credentials.user, credentials.user_groups):
            caller = acting_for(caller, *user)
        party.set(Party(caller.actor, caller.delegation.user if caller.delegation else ""))
        return caller

    async def admit(
        self, method: str, rule: Rule, request: Message, caller: Caller, traceparent: str
    ) -> CallContext:
        _check_limits(request)
        await self.prefetch(request)
        await self.identity.introduce(caller)
        try:
            target = await target_of(self.ledger.database, self.permissions, request, caller)
        except Unauthenticated:
            self.identity.forget(caller)
            self.refuse("", method, None)
            raise
        corpus, run, owner, _, pseudonym, others = target
        try:
            caller, held = self._standing(caller, target, rule, request)
        except PermissionDenied:
            self.refuse(caller.actor, method, corpus)
            raise
        name = caller.delegation.user if caller.delegation else ""
        is_owner = owner == (caller.actor, pseudonym) and bool(pseudonym) == bool(name)
        if owner and not is_owner and held & rule.roles == {ROLE_SEARCH}:
            self.refuse(caller.actor, method, corpus)
            raise no_run(run)
        if corpus is None and (wanted := named(request, PART_CORPUS)) and wanted != EVERY_CORPUS:
            raise catalog.not_found(wanted)
        if unknown := [other.name for other in others if not other.corpus]:
            raise catalog.not_found(unknown[0])
        if self.checkpointer.halted and not rule.while_halted:
            raise FailedPrecondition(f"The service has halted. {self.checkpointer.halted}")
        if not (self.checkpointer.has_checked or rule.while_halted):
            raise Unavailable(
                "This replica does not know yet whether its database was restored from a backup. "
                f"{self.checkpointer.stuck}"
            )
        if corpus and name and not pseudonym:
            pseudonym = await self.users.introduce(caller.actor, corpus.id, name)
        party.set(Party(caller.actor, pseudonym or name))  # As its runs will be known.
        author = self._author(caller, pseudonym, request, traceparent)
        grantee = Grantee(self.permissions.keys_of(caller), granting(rule.roles), caller.clearance)
        further = [other.corpus for other in others if other.corpus]
        is_root = self.permissions.is_root(caller)
        return CallContext(method, caller, author, held, corpus, run, further, None if is_root else grantee)

    async def admit_again(self, rule: Rule, call: CallContext) -> None:
        await self.permissions.check_key(call.caller)
        where = [each.id for each in call.corpora] if call.found else [EVERY_CORPUS]
        caller, held = await self.permissions.standing(call.caller, *where)
        reads_less = (call.roles - held) & {ROLE_AUDIT, ROLE_OVERSIGHT}
        if reads_less or not rule.roles & held:
            raise PermissionDenied(f"{caller.principal} no longer has the role for this.")

    def observed(self, method: str) -> AbstractContextManager[object]:
        """Wraps a whole RPC, for its span and its metrics."""
        return self.telemetry.request(method)

    def refuse(self, actor: str, method: str, corpus: Corpus | None) -> None:
        self.refusals.note(actor, method, corpus.id if corpus else "")
        self.telemetry.refused(method)

    def _standing(self, caller: Caller, target: Target, rule: Rule, request: Message) -> tuple[Caller, Roles]:
        if caller.delegation and not rule.roles:  # Such an RPC is about no one corpus.
            return caller, frozenset()
        if caller.delegation and not rule.roles & USERS_ROLES:
            raise PermissionDenied(
                "A call on behalf of a user may only search and ingest. Name no user for this."
            )
        caller, held = self.permissions.standing_by(
            caller, target.grants, *(each.grants for each in target.others)
        )
        if rule.roles and not held & rule.roles:
            wanted = " or ".join(sorted(Role.Name(role).removeprefix("ROLE_").lower() for role in rule.roles))
            where = self._lacking(caller, target, rule, request)
            raise PermissionDenied(
                f"{caller.principal} needs the {wanted} role {where}. An admin can grant it."
            )
        return caller, held

    def _lacking(self, caller: Caller, target: Target, rule: Rule, request: Message) -> str:
        """Where the caller lacks the role. A run's other corpora are named only to a caller with a role on one."""
        if named(request, PART_CORPUS) == "":
            return "on every corpus (`*`), for a call that names none"
        first = target.corpus.name if target.corpus else named(request, PART_CORPUS) or ""
        everywhere = [(first, target.grants), *((each.name, each.grants) for each in target.others)]
        lacking = [
            name
            for name, grants in everywhere
            if not self.permissions.standing_by(caller, grants)[1] & rule.roles
        ]
        if len(lacking) == len(everywhere):
            return "here"
        return f"on {' and '.join(lacking)[:200] or 'each of these corpora'} too"

    def _author(self, caller: Caller, user: str, request: Message, traceparent: str) -> Author:
        method = request.DESCRIPTOR.name.removesuffix("Request")  # RPCs that share a request share its ids.
        id_ = named(request, PART_REQUEST_ID)
        match = _TRACEPARENT.fullmatch(traceparent)
        return Author(
            caller.actor,
            trace_id=match[1] if match else "",
            traceparent=traceparent,
            request=request_of(self.ledger.keys, "request", caller.actor + user, id_, method, asked(request))
            if id_
            else None,
            user=user,
        )


def request_of(keys: Keyring, kind: str, scope: str, id_: str, method: str, request: Message) -> Request:
    """The keyed hashes that record a request's id and its payload."""
    payload = keys.hide("payload", method, request.SerializeToString(deterministic=True))
    return Request(key=keys.hide(kind, scope, id_), payload_key=payload)


def _check_limits(request: Message) -> None:
    size = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() != size:  # It might be a filter, which must not be ignored.
        raise InvalidArgument("The request has a field that this release lacks. Upgrade the service.")
    if cause := excess(request):
        raise InvalidArgument(cause)
