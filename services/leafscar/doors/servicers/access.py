"""AccessService, which access.proto documents."""

from dataclasses import dataclass

from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.errors import FailedPrecondition
from leafscar.governance.access.grants import Grants
from leafscar.governance.access.permissions import EVERY_CORPUS, Permissions
from leafscar.governance.access.sessions import Person, Sessions
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.v1 import access_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT


@dataclass(frozen=True)
class AccessService:
    grants: Grants
    permissions: Permissions
    sessions: Sessions
    console_url: str
    checkpointer: Checkpointer

    @needs(while_halted=True)
    async def WhoAmI(self, request: api.WhoAmIRequest, call: CallContext) -> api.WhoAmIResponse:
        caller = call.caller
        user = caller.delegation.user if caller.delegation else ""
        held = [] if user else await self.permissions.everywhere(caller)
        return api.WhoAmIResponse(
            principal=caller.principal,
            groups=caller.groups,
            actor=caller.actor,
            user=user,
            standings=[each for each in held if not each.former_name],
            deleted=[each for each in held if each.former_name],
        )

    @needs(while_halted=True)
    async def CreateSignInLink(
        self, request: api.CreateSignInLinkRequest, call: CallContext
    ) -> api.CreateSignInLinkResponse:
        caller = call.caller
        if not self.console_url:
            raise FailedPrecondition("This replica serves no console. Start it with LEAFSCAR_HTTP_LISTEN.")
        # A link expires with the API key or admin token that created it. It would outlast any other credential.
        if caller.delegation or not caller.credential:
            raise FailedPrecondition(
                f"A link is for an API key or the admin token. Sign in at {self.console_url}."
            )
        person = Person(caller.principal, caller.groups, caller.credential)
        token = await self.sessions.open(person, as_link=True)
        return api.CreateSignInLinkResponse(url=f"{self.console_url}/sign-in/link?code={token}")

    @needs(ROLE_ADMIN)
    async def GrantRole(self, request: api.GrantRoleRequest, call: CallContext) -> api.GrantRoleResponse:
        await self.grants.change(call.author, _scope(request.corpus, call), request.grant, granted=True)
        await self.checkpointer.publish_now()
        return api.GrantRoleResponse()

    @needs(ROLE_ADMIN)
    async def RevokeRole(self, request: api.RevokeRoleRequest, call: CallContext) -> api.RevokeRoleResponse:
        await self.grants.change(call.author, _scope(request.corpus, call), request.grant, granted=False)
        await self.checkpointer.publish_now()
        return api.RevokeRoleResponse()

    @needs(ROLE_AUDIT)
    async def ListGrants(self, request: api.ListGrantsRequest, call: CallContext) -> api.ListGrantsResponse:
        page = Page(request, "")
        found = await self.grants.on(_scope(request.corpus, call), page.after, page.limit)
        grants, token = page.cut(found, lambda grant: f"{grant.role}{grant.principal}")
        return api.ListGrantsResponse(grants=grants, next_page_token=token)

    @needs(ROLE_ADMIN)
    async def CreateApiKey(
        self, request: api.CreateApiKeyRequest, call: CallContext
    ) -> api.CreateApiKeyResponse:
        key_id, token = await self.grants.create_key(call.author, request.name, request.groups, request.days)
        return api.CreateApiKeyResponse(id=key_id, token=token)

    @needs(ROLE_ADMIN)
    async def RevokeApiKey(
        self, request: api.RevokeApiKeyRequest, call: CallContext
    ) -> api.RevokeApiKeyResponse:
        await self.grants.revoke_key(call.author, request.id)
        await self.checkpointer.publish_now()
        return api.RevokeApiKeyResponse()

    @needs(ROLE_AUDIT)
    async def ListApiKeys(
        self, request: api.ListApiKeysRequest, call: CallContext
    ) -> api.ListApiKeysResponse:
        page = Page(request, "")
        keys, token = page.cut(await self.grants.keys(page.after, page.limit), lambda key: key.id)
        return api.ListApiKeysResponse(api_keys=keys, next_page_token=token)


def _scope(named: str, call: CallContext) -> str:
    """Every corpus only where the request says `*`: a forgotten field must not grant everything."""
    return EVERY_CORPUS if named == EVERY_CORPUS else call.corpus.id
