"""Operations on access. The changes of one grant take turns, and its holder tries it before and after each."""

from collections.abc import Mapping, Sequence
from random import Random

from benchmarks.faults.callers import Caller
from benchmarks.faults.told import Grant, Probe, Told
from leafscar.errors import PermissionDenied
from leafscar.v1 import access_pb2
from leafscar.v1.common_pb2 import ROLE_SEARCH
from leafscar.v1.corpus_pb2 import ListDocumentsRequest


class Grants:
    def __init__(
        self, told: Told, corpora: Sequence[str], admin: Caller, callers: Mapping[str, Caller]
    ) -> None:
        """`callers` are by principal."""
        self._told, self._corpora, self._admin, self._callers = told, corpora, admin, callers
        self._idle: list[Grant] = []

    async def prepare(self, guests: Sequence[str]) -> None:
        """Lets everyone search everywhere, and then takes one guest's grant away for good."""
        for principal in self._callers:
            for corpus in self._corpora:
                await self._change(f"first-{principal}-{corpus}", Grant(principal, corpus), granted=True)
        gone, *self._idle = (grant for grant in self._told.grants if grant.principal in guests)
        await self._change("first-revocation", gone, granted=False)

    async def grant(self, request_id: str, dice: Random) -> None:
        await self._end_with(request_id, dice, granted=True)

    async def revoke(self, request_id: str, dice: Random) -> None:
        await self._end_with(request_id, dice, granted=False)

    async def _end_with(self, request_id: str, dice: Random, *, granted: bool) -> None:
        """A grant that is already so is first turned the other way, which puts two changes close together."""
        if self._idle:
            grant = self._idle.pop(dice.randrange(len(self._idle)))
            await self._probe(grant)
            if self._told.grants[grant] == granted:
                await self._change(f"{request_id}-opposite", grant, granted=not granted)
            await self._change(request_id, grant, granted=granted)
            await self._probe(grant)
            self._idle.append(grant)

    async def _change(self, request_id: str, grant: Grant, *, granted: bool) -> None:
        method = "GrantRole" if granted else "RevokeRole"
        request = getattr(access_pb2, f"{method}Request")(
            corpus=grant.corpus,
            grant=access_pb2.Grant(principal=grant.principal, role=ROLE_SEARCH),
            request_id=request_id,
        )
        await self._admin.send(f"access.{method}", request)
        self._told.grants[grant] = granted

    async def _probe(self, grant: Grant) -> None:
        request = ListDocumentsRequest(corpus=grant.corpus, page_size=1)
        outcome = await self._callers[grant.principal].send(
            "corpus_service.ListDocuments", request, refusals=(PermissionDenied,)
        )
        self._told.probes.append(Probe(grant, self._told.grants[grant], admitted=not outcome.refusal))
