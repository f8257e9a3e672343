import time

import jwt
import pytest

from context_mode.access.callers import Grant
from context_mode.access.jwts import (
    CLOCK_SKEW_SECONDS,
    COOLDOWN_SECONDS,
    FRESH_SECONDS,
    STALE_SECONDS,
    Issuer,
    IssuerMisconfigured,
    IssuerUnavailable,
    Jwts,
)
from context_mode.core.errors import Unauthorized
from context_mode.settings import Settings


def tokens(issuer, **environ):
    local = {"CONTEXT_MODE_AWS_ENDPOINT": issuer.url, "JWT_ISSUER": issuer.url, "JWT_AUDIENCE": "web, phone"}
    return Jwts(Settings({name: value for name, value in (local | environ).items() if value is not None}))


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def signing_keys(issuer, clock):
    keys = Issuer(issuer.url, allow_loopback=True, clock=clock)
    keys.key("first", "RS256")
    return keys


@pytest.mark.parametrize("key", ["first", "elliptic", "edwards"])
def test_a_token_gets_its_subject_and_only_the_default_profile(issuer, key):
    expiry = int(time.time()) + 60
    assert tokens(issuer).verify(issuer.token(key, exp=expiry)) == Grant(
        "default", "jwt", ("default",), user_daily_tokens=1_000_000, subject="ann", expires=expiry + CLOCK_SKEW_SECONDS
    )


def test_the_stack_sets_a_tokens_tenant_profiles_and_quota(issuer):
    verifier = tokens(issuer, JWT_TENANT="acme", JWT_PROFILES="a, b", JWT_DAILY_TOKENS="500")
    grant = verifier.verify(issuer.token())
    assert (grant.tenant, grant.profiles) == ("acme", ("a", "b"))
    assert (grant.daily_tokens, grant.user_daily_tokens) == (0, 500)
    assert tokens(issuer, JWT_PROFILES="*").verify(issuer.token()).profiles is None


@pytest.mark.parametrize(
    "claims",
    [
        {"token_use": "id", "aud": "phone"},
        {"token_use": "access", "aud": None, "client_id": "web"},
        {"aud": ["userinfo", "web"]},
    ],
    ids=["cognito-id", "cognito-access", "several-audiences"],
)
def test_id_and_access_tokens_are_accepted(issuer, claims):
    assert tokens(issuer).verify(issuer.token(**claims)).subject == "ann"


def test_an_issuers_closing_slash_may_be_left_off(issuer):
    issuer.discovery["issuer"] += "/"
    assert tokens(issuer).verify(issuer.token(iss=issuer.url + "/")).subject == "ann"


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": 1_000},
        {"exp": None},
        {"exp": float("inf")},
        {"exp": [1]},
        {"nbf": 2**40},
        {"iss": None},
        {"aud": "other"},
        {"aud": None},
        {"aud": None, "client_id": "web"},
        {"token_use": "access", "aud": None, "client_id": "other"},
        {"token_use": "access", "aud": "another-api", "client_id": "web"},
        {"sub": None},
        {"sub": ""},
        {"sub": 7},
        {"sub": " ann"},
        {"sub": "x" * 257},
        {"key": "second"},
        {"key": "second", "kid": "first"},
        {"key": "elliptic", "kid": "first"},
    ],
    ids=str,
)
def test_a_token_that_is_not_ours_or_not_current_is_refused(issuer, claims):
    with pytest.raises(Unauthorized):
        tokens(issuer).verify(issuer.token(**claims))


def test_a_token_that_cannot_be_good_costs_the_issuer_nothing(issuer):
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    for token in (
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "s" * 32, "HS256", headers={"kid": "first"}),
        issuer.token(iss=issuer.url + "-2"),
        "eyJ.not.ajwt",
    ):
        with pytest.raises(Unauthorized):
            tokens(issuer).verify(token)
    assert issuer.paths == []


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"JWT_AUDIENCE": " "}, "JWT_AUDIENCE is blank"),
        ({"JWT_DAILY_TOKENS": "1e6"}, "whole number"),
        ({"CONTEXT_MODE_AWS_ENDPOINT": None}, "must be an https URL"),
    ],
)
def test_unsafe_settings_admit_nobody(issuer, environ, message):
    with pytest.raises(IssuerMisconfigured, match=message):
        tokens(issuer, **environ)


def test_a_discovery_document_of_another_issuer_is_a_setup_error(issuer):
    issuer.discovery["issuer"] += "-2"
    with pytest.raises(IssuerMisconfigured, match="discovery document"):
        tokens(issuer).verify(issuer.token())


def test_keys_are_fetched_once_however_many_unknown_ids_come(issuer, signing_keys):
    for number in range(20):
        assert signing_keys.key("first", "RS256")["kid"] == "first"
        with pytest.raises(Unauthorized):
            signing_keys.key(f"unknown-{number}", "RS256")
    assert issuer.paths.count("/pool/keys") == 1


def test_a_new_signing_key_is_picked_up(issuer, signing_keys, clock):
    issuer.published.append("second")
    clock.now = COOLDOWN_SECONDS
    assert signing_keys.key("second", "RS256")["kid"] == "second"


def test_a_withdrawn_signing_key_stops_working(issuer, signing_keys, clock):
    issuer.published = ["second"]
    clock.now = FRESH_SECONDS
    with pytest.raises(Unauthorized):
        signing_keys.key("first", "RS256")


def test_known_keys_outlive_an_outage_for_a_while_and_it_is_never_the_callers_fault(issuer, signing_keys, clock):
    issuer.status = 503
    clock.now = FRESH_SECONDS
    assert signing_keys.key("first", "RS256")["kid"] == "first"
    with pytest.raises(IssuerUnavailable):
        signing_keys.key("second", "RS256")
    clock.now = STALE_SECONDS
    with pytest.raises(IssuerUnavailable):
        signing_keys.key("first", "RS256")
    issuer.status = 200
    clock.now += COOLDOWN_SECONDS
    assert signing_keys.key("first", "RS256")["kid"] == "first"


def test_the_default_quota_can_be_turned_off(issuer):
    assert tokens(issuer, JWT_DAILY_TOKENS="0").verify(issuer.token()).user_daily_tokens == 0
