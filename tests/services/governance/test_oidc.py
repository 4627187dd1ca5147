import asyncio
from types import SimpleNamespace

import pytest

from leafscar.errors import InvalidArgument, Unauthenticated, Unavailable
from leafscar.governance.access.claims import ClaimRules
from leafscar.governance.access.oidc import Oidc, Subject
from leafscar.governance.access.signing_keys import SigningKeys
from tests.support.identity import Issuer


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
async def oidc(issuer, clock):
    checker = Oidc(ClaimRules(issuer.url, [issuer.audience]), SigningKeys(issuer.url, lambda: clock.now))
    yield checker
    await checker.keys.aclose()


async def test_good_tokens_give_name_and_groups_for_one_fetch(oidc, issuer):
    token = issuer.token("analyst", ["legal", "risk"])
    found = await asyncio.gather(*(oidc.read(token) for _ in range(5)))
    assert set(found) == {Subject("analyst", ("legal", "risk"))}
    assert issuer.key_fetches == 1


async def test_bad_tokens_are_refused_with_their_fault(oidc, issuer):
    with Issuer() as impostor:
        forged = impostor.token(iss=issuer.url)
        impostor.rotate("ES256")
        other_key_type = impostor.token(iss=issuer.url, key_id=issuer.key_id)
    faults = {
        issuer.expired(): "expired",
        issuer.wrong_audience(): "another audience than leafscar",
        issuer.unsigned(): "not signed",
        issuer.symmetric(): "not signed",
        issuer.token(iss=issuer.url + "0"): f"another issuer than {issuer.url}\\.",
        issuer.token(exp=None): "lacks",
        issuer.token(aud=None): "another audience",
        issuer.token(aud=None, client_id=issuer.audience): "another audience",
        issuer.token(exp=[1]): "malformed",
        issuer.token(nbf=2**32): "not valid yet",
        issuer.token(sub=None): "`sub` claim",
        issuer.token("a\x00b"): "`sub` claim",
        issuer.token(groups=[1]): "`groups` claim",
        forged: "wrong signature",
        other_key_type: "malformed",
        "not.a.token": "malformed",
        issuer.token().replace(".", "." + "W1tb" * 20_000, 1): "malformed",  # Brackets, 60,000 deep.
        "\ud800": "malformed",
        "": "malformed",
    }
    for token, fault in faults.items():
        with pytest.raises(Unauthenticated, match=fault):
            await oidc.read(token)


async def test_a_rotated_key_is_fetched_but_made_up_ids_cannot_flood_the_issuer(oidc, issuer, clock):
    old = issuer.token()
    await oidc.read(old)
    issuer.rotate()
    clock.now += 11
    assert await oidc.read(issuer.token()) == Subject("caller", ())
    for token in (old, *(issuer.token(key_id=f"made-up-{n}") for n in range(20))):
        with pytest.raises(Unauthenticated, match="does not list"):
            await oidc.read(token)
    assert issuer.key_fetches == 2


async def test_a_withdrawn_key_stops_working(oidc, issuer, clock):
    await oidc.read(old := issuer.token())
    issuer.rotate()
    clock.now += 601
    with pytest.raises(Unauthenticated):
        await oidc.read(old)


async def test_cached_keys_ride_out_a_short_outage_only(oidc, issuer, clock):
    await oidc.read(token := issuer.token())
    issuer.down = True
    clock.now += 601
    assert await oidc.read(token) == Subject("caller", ())
    clock.now += 3600
    with pytest.raises(Unavailable, match="503"):
        await oidc.read(token)
    issuer.down = False
    clock.now += 11
    assert await oidc.read(token) == Subject("caller", ())


async def test_claims_can_be_chosen_and_nested(issuer):
    oidc = Oidc(
        ClaimRules(issuer.url, [issuer.audience], "email", "realm_access.roles"), SigningKeys(issuer.url)
    )
    token = issuer.token(email="a@example.com", realm_access={"roles": ["legal"]})
    assert await oidc.read(token) == Subject("a@example.com", ("legal",))
    with pytest.raises(Unauthenticated, match="not verified"):
        await oidc.read(issuer.token(email="a@example.com", email_verified=False))
    await oidc.keys.aclose()


def test_keys_are_never_fetched_in_the_clear():
    with pytest.raises(InvalidArgument, match="https"):
        SigningKeys("http://issuer.invalid")
