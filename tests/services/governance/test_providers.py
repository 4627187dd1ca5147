"""Tokens in the shapes that each identity provider documents, under the settings of its recipe in docs/identity.md."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar import errors
from leafscar.governance.access.claims import ClaimRules, actor_of
from leafscar.ledger import releases
from leafscar.operations.health.doctor import diagnose
from leafscar.v1.common_pb2 import RUN_STATE_COMPLETED
from tests.support.cli import leafscar, variables_of
from tests.support.identity import ENTRA_PATH, Issuer
from tests.support.site import FIRM, eventually
from tests.support.web import HTTP, browsing

ID = "the-stable-id"


@dataclass
class Provider:
    id_token: dict
    access_token: dict
    path: str = ""
    settings: dict = field(default_factory=dict)

    def signs_in(self, scopes):
        """Entra gives `oid` only for the scope `profile`."""
        return self.id_token | ({} if "profile" in scopes else {"oid": None})


PROVIDERS = {
    "entra": Provider(
        {"sub": "pairwise-for-the-console", "oid": ID, "ver": "2.0"},
        {"sub": "pairwise-for-the-api", "oid": ID, "ver": "2.0", "azp": "app", "scp": "search"},
        ENTRA_PATH,
    ),
    "entra v1": Provider(
        {"sub": "pairwise-for-the-console", "oid": ID, "ver": "1.0"},
        {"sub": "pairwise-for-the-api", "oid": ID, "ver": "1.0", "appid": "app", "aud": "api://leafscar"},
        ENTRA_PATH.removesuffix("v2.0"),
        {"oidc_audience": "leafscar, api://leafscar"},
    ),
    "okta": Provider(
        {"sub": ID, "jti": "ID.abc"},
        {"sub": "login@example.com", "uid": ID, "cid": "app", "jti": "AT.abc", "scp": ["openid"]},
        "/oauth2/default",
    ),
    "keycloak": Provider(
        {"sub": ID, "typ": "ID", "azp": "console"},
        {"sub": ID, "typ": "Bearer", "aud": ["account", "leafscar"], "scope": "openid", "nonce": "copied"},
        "/realms/firm",
    ),
    "cognito": Provider(
        {"sub": ID, "token_use": "id"},
        {"sub": ID, "token_use": "access", "aud": None, "client_id": "app", "scope": "openid"},
        "/eu-west-1_abc",
        {"oidc_audience": "leafscar,app", "oidc_groups_claim": "cognito:groups"},
    ),
    "google": Provider(
        {"sub": ID, "nonce": "abc", "hd": "example.com"},
        {"sub": ID, "at_hash": "abc", "hd": "example.com", "azp": "app"},
        settings={"oidc_accept_id_tokens": True, "oidc_groups_claim": "hd"},
    ),
}


@asynccontextmanager
async def serving(site, provider, **more):
    with Issuer(provider.path) as issuer:
        issuer.signs_in = provider.signs_in
        usual = {"oidc_issuer": issuer.url, "oidc_audience": "leafscar", "oidc_client_id": "console"}
        async with site.serve(**HTTP | usual | provider.settings | more) as replica:
            yield issuer, replica


async def grant(replica, principal, *roles):
    for role in roles:
        await replica.GrantRole(corpus="firm", grant={"principal": principal, "role": f"ROLE_{role}"})


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
async def test_a_hold_on_one_name_covers_the_console_the_api_and_an_exchanged_token(site, provider):
    async def has_no_open_run():
        return all(run.state == RUN_STATE_COMPLETED for run in await replica.listed())

    async with serving(site, provider) as (issuer, replica):
        await replica.ingest(FIRM)
        await grant(replica, f"oidc:{ID}", "SEARCH")
        await grant(replica, "oidc:portal", "SEARCH", "DELEGATE")
        await replica.PlaceHold(corpus="firm", runs={"users": [ID]}, reason="Case 1")
        async with browsing(replica, sign_in=False) as reader:
            await reader.get("/sign-in/start", next="/search")
            await reader.submit(await reader.get("/search"), "/search", query="vessel lease")
            await eventually(has_no_open_run)
        for acting in ({}, {"act": {"sub": "portal"}}):
            await replica.with_token(issuer.token(**provider.access_token | acting)).search()
        runs = await replica.listed()
        assert sorted((run.caller, run.user) for run in runs) == sorted(
            [(f"oidc:{ID}", ""), (f"oidc:{ID}", ""), ("oidc:portal", ID)]
        )
        for run in runs:
            with pytest.raises(errors.ErasureBlocked):
                await replica.EraseRun(run=run.name, reason="Asked.")


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
def test_an_id_token_is_refused_and_an_access_token_is_not(provider):
    rules = ClaimRules(f"https://login.example.com{provider.path}", ["leafscar"])
    with pytest.raises(errors.Unauthenticated, match="is an ID token"):
        rules.check_kind(provider.id_token)
    assert rules.is_id_token(provider.access_token) == ("oidc_accept_id_tokens" in provider.settings)


async def test_refusals_name_what_was_expected(site):
    async with serving(site, entra := PROVIDERS["entra"]) as (issuer, replica):
        v1_issuer = f"https://sts.windows.net{ENTRA_PATH.removesuffix('v2.0')}"
        for claims, expected in [
            (entra.id_token, "an access token was expected"),
            (entra.access_token | {"iss": v1_issuer}, f"than {issuer.url}.*requestedAccessTokenVersion"),
            (
                entra.access_token | {"aud": "api://x"},
                f"than leafscar or {replica.service.http_url}/mcp.*client id",
            ),
            (entra.access_token | {"aud": "console"}, "another audience"),
            (entra.access_token | {"oid": None}, "`oid` claim"),
        ]:
            with pytest.raises(errors.Unauthenticated, match=expected):
                await replica.with_token(issuer.token(**claims)).WhoAmI()


def test_an_apps_own_token_and_other_issuers_are_named_by_sub():
    rules = ClaimRules("https://login.example.com", ["leafscar"])
    assert rules.name({"sub": "app", "cid": "app", "jti": "AT.abc"}) == "app"
    assert rules.name({"sub": ID, "uid": "from-ldap", "oid": "other", "jti": "abc"}) == ID


@pytest.mark.parametrize("name", ["entra", "okta", "keycloak"])
async def test_an_upgrade_renames_nobody_until_the_operator_decides(site, monkeypatch, name):
    provider = PROVIDERS[name]
    earlier = f"oidc:{provider.access_token['sub']}"
    with monkeypatch.context() as patched:
        patched.setattr(releases, "CODE_VERSION", "0.2.0")
        async with serving(site, provider, oidc_name_claim="sub") as (issuer, replica):
            await replica.ingest(FIRM)
            await grant(replica, earlier, "SEARCH")
            await replica.with_token(issuer.token(**provider.access_token)).search()

    async def principal(**chosen):
        async with serving(site, provider, **chosen) as (issuer, replica):
            return (await replica.with_token(issuer.token(**provider.access_token)).WhoAmI()).principal

    if earlier == f"oidc:{ID}":
        assert await principal() == earlier
        return
    with pytest.raises(errors.FailedPrecondition, match="LEAFSCAR_OIDC_NAME_CLAIM"):
        await principal()
    assert await principal(oidc_name_claim="sub") == earlier
    assert await principal(oidc_name_claim="auto") == f"oidc:{ID}"


async def test_a_new_ledger_needs_no_decision_after_a_restart(site):
    for _ in range(2):
        async with serving(site, okta := PROVIDERS["okta"]) as (issuer, replica):
            await replica.ingest(FIRM)
            await grant(replica, f"oidc:{ID}", "SEARCH")
            assert (await replica.with_token(issuer.token(**okta.access_token)).search()).results


async def test_doctor_checks_the_issuer_and_the_names(site):
    async def found(**changed):
        usual = {"oidc_issuer": issuer.url, "oidc_audience": "leafscar", "oidc_client_id": "console"}
        checks = await diagnose(site.settings(**usual | changed))
        return [(check.ok, check.detail) for check in checks if check.name in ("issuer", "names")]

    with Issuer(ENTRA_PATH) as issuer:
        assert await found() == [
            (True, f"{issuer.url}, for the audience leafscar. Signing keys: 1."),
            (True, "People are named by `oid`."),
        ]
        [_, (ok, detail)] = await found(oidc_name_claim="sub")
        assert not ok and "another in the API" in detail
        [(ok, detail)] = await found(oidc_issuer=f"{issuer.url}/")
        assert not ok and f"calls itself '{issuer.url}'" in detail
        issuer.metadata = {"authorization_endpoint": None}
        [(ok, detail)] = await found()
        assert not ok and "nobody can sign in" in detail


async def test_doctor_explains_a_token_with_or_without_a_service_and_keeps_none_of_it(site, capfd):
    okta = PROVIDERS["okta"]
    async with serving(site, okta, log_level="debug") as (issuer, replica):
        good = issuer.token(groups=["legal"], **okta.access_token)
        shown = (await leafscar(replica, "doctor", "--explain-token", typed=f"Bearer {good}\n")).out
        assert all(part in shown for part in (f"oidc:{ID}", "login@example.com", "legal"))

        bad = issuer.token(**okta.id_token, aud="console", exp=1)
        command = "doctor", "--explain-token", "--json"
        alone = variables_of(site.settings(oidc_issuer=issuer.url, oidc_audience="leafscar"))
        for done in (
            await leafscar(replica, *command, typed=bad, status=1),
            await leafscar(None, *command, typed=bad, status=1, **alone),
        ):
            failed = {line["name"]: line["detail"] for line in done.lines if not line.get("ok")}
            assert list(failed) == ["signature", "kind", "audience"]
            assert 'It has ["console"]' in failed["audience"]
            shown += done.out
        two_names = await leafscar(
            None, *command, typed=good, status=1, LEAFSCAR_OIDC_NAME_CLAIM="sub", **alone
        )
        assert "may have another `sub`" in two_names.out
        assert "not a JWT" in (await leafscar(replica, *command, typed="opaque", status=1)).out
        assert "one token" in (await leafscar(replica, *command, status=1)).err
    stored = site.sql("SELECT record FROM events UNION ALL SELECT body FROM contents")
    kept = f"{shown} {stored} {capfd.readouterr()}"
    assert not any(part in kept for token in (good, bad) for part in token.split(".")[1:])


CLAIM_NAMES = "iss aud sub oid uid jti typ token_use client_id azp nonce scope groups act _claim_names"
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["leafscar", "access", "AT.a", "", "\0", "ID"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["sub", "groups"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(CLAIM_NAMES.split()), VALUES), st.sampled_from(["", ENTRA_PATH]))
def test_any_claims_give_a_usable_answer_or_a_refusal(claims, path):
    rules = ClaimRules(f"https://login.example.com{path}", ["leafscar"])
    for rule, is_right in [
        (rules.check_issuer, lambda _: False),
        (rules.check_kind, lambda _: bool(path) or claims.get("typ") != "ID"),
        (rules.check_audience, lambda _: "leafscar" in str(claims.get("aud", claims.get("client_id")))),
        (rules.name, lambda name: name and name.isprintable() and name in claims.values()),
        (rules.groups, lambda groups: all("\0" not in group for group in groups)),
        (actor_of, lambda actor: bool(actor) == ("act" in claims)),
    ]:
        try:
            answer = rule(claims)
        except errors.Unauthenticated:
            continue
        assert is_right(answer)
