"""Signing in: at the firm's OpenID Connect issuer, by the code flow with PKCE, or with a link that works once."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from leafscar.doors.console.site import Site, go_to, html
from leafscar.doors.console.visit import Visit
from leafscar.errors import LeafscarError
from leafscar.governance.access.oidc import Oidc
from leafscar.governance.access.sessions import Person
from leafscar.operations.outbound import LOOPBACK_HOSTS

_OUR_PATH = re.compile(r"/(?![/\\])[!-~]{0,1500}")
_SECONDS_AT_THE_ISSUER = 600
_FAILURES = (AuthlibBaseError, JoseError, httpx2.HTTPError, ValueError, KeyError)


@dataclass(frozen=True)
class Issuer:
    client_id: str
    client_secret: str = field(repr=False)
    scopes: str
    id_tokens: Oidc
    """Reads a name and groups by the same rules as from a bearer token."""


class SignIn:
    def __init__(self, site: Site, issuer: Issuer | None) -> None:
        self._site, self._issuer = site, issuer
        if issuer:
            rules = issuer.id_tokens.rules
            is_remote = urlsplit(rules.issuer).hostname not in LOOPBACK_HOSTS
            self._client = OAuth().register(
                "issuer",
                client_id=issuer.client_id,
                client_secret=issuer.client_secret or None,
                server_metadata_url=f"{rules.issuer.rstrip('/')}/.well-known/openid-configuration",
                client_kwargs={
                    "scope": rules.sign_in_scopes(issuer.scopes),
                    "code_challenge_method": "S256",
                    "trust_env": is_remote,
                    "timeout": 10,
                },
            )

    def routes(self) -> list[Route]:
        at_issuer = [Route("/sign-in/start", self._start), Route("/sign-in/done", self._done)]
        return [
            Route("/sign-in", self._page),
            Route("/sign-in/link", self._link),
            *(at_issuer if self._issuer else ()),
        ]

    def memory(self) -> Middleware:
        """A signed cookie for the state, the nonce and the verifier, so that any replica can finish a sign-in."""
        site = self._site
        return Middleware(
            SessionMiddleware,
            secret_key=site.secret("sign-in"),
            session_cookie=site.cookie("sign-in"),
            max_age=_SECONDS_AT_THE_ISSUER,
            https_only=site.is_secure,
        )

    async def _page(self, request: Request, problem: str = "") -> Response:
        return await html(
            "sign_in.html",
            401 if problem else 200,
            has_issuer=bool(self._issuer),
            problem=problem,
            next=request.query_params.get("next", ""),
            is_unsent="unsent" in request.query_params,
        )

    async def _link(self, request: Request) -> Response:
        if request.method == "HEAD":  # As a link checker sends. It must not use the link up.
            return Response()
        try:
            token = await self._site.sessions.spend(request.query_params.get("code", ""))
        except LeafscarError as error:
            return await self._page(request, str(error))
        return self._site.signed_in(go_to("/"), token)

    async def _start(self, request: Request) -> Response:
        wanted = request.query_params.get("next", "")
        request.session.clear()
        request.session["next"] = wanted if _OUR_PATH.fullmatch(wanted) else "/"
        try:
            redirect: Response = await self._client.authorize_redirect(
                request, f"{self._site.url}/sign-in/done"
            )
        except _FAILURES:
            return await self._page(request, "The sign-in service cannot be reached. Try again shortly.")
        return redirect

    async def _done(self, request: Request) -> Response:
        assert self._issuer
        try:
            tokens = await self._client.authorize_access_token(request)
            name, groups, _ = await self._issuer.id_tokens.read(tokens["id_token"])
            token = await self._site.sessions.open(Person(f"oidc:{name}", groups))
        except LeafscarError as error:
            return await self._page(request, str(error))
        except _FAILURES as error:
            # Show only the error code. The rest could be an attacker's text, shown as if it were ours.
            code = re.match(r"[a-z_]{0,40}", str(getattr(error, "error", "")))
            cause = (code and code[0]) or type(error).__name__
            return await self._page(request, f"The sign-in did not go through ({cause}). Try again.")
        wanted = request.session.get("next", "/")
        request.session.clear()
        return self._site.signed_in(go_to(wanted), token)


async def sign_out(visit: Visit) -> Response:
    await visit.site.sessions.close(visit.token)
    return visit.site.signed_in(go_to("/sign-in"), "")
