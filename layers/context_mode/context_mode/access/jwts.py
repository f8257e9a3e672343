"""End users' JWTs, from one OpenID Connect issuer whose keys are discovered, cached, and read again when they rotate.

Powertools' verifier demands `aud`, which Cognito's ordinary access tokens lack, so this uses PyJWT.
"""

import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import jwt
import urllib3

from context_mode.access.callers import Grant, is_user_id
from context_mode.core.errors import ServiceError, Unauthorized
from context_mode.settings import Settings

FRESH_SECONDS = 300
STALE_SECONDS = 3_600
"""How long keys outlive an outage of their issuer."""
COOLDOWN_SECONDS = 10
"""The least time between two fetches, so that made-up key ids cannot flood the issuer."""
_MAX_BYTES = 1 << 20
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW_SECONDS = 30
DAILY_TOKENS = 1_000_000
"""Each user's quota unless one is set: where anyone can sign up, none at all is an open wallet."""


class IssuerUnavailable(ServiceError):
    kind, status, code, retry_after = "infrastructure", 503, "auth.unavailable", COOLDOWN_SECONDS


class IssuerMisconfigured(ServiceError):
    kind, status, code = "setup", 503, "auth.misconfigured"


class Issuer:
    """Its errors quote settings and never a token, so their messages may be logged."""

    def __init__(self, url: str, *, allow_loopback: bool, clock: Callable[[], float] = time.time) -> None:
        self._allow_loopback = allow_loopback
        self._url = self._secure(url, "JWT_ISSUER").rstrip("/")
        self._clock = clock
        self._http = urllib3.PoolManager(
            timeout=urllib3.Timeout(total=2), retries=urllib3.Retry(total=1, redirect=False)
        )
        self._lock = threading.Lock()
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = float("-inf")
        self._failure: ServiceError | None = None

    def is_named(self, name: object) -> bool:
        """Some issuers end their name with a slash, which people leave off."""
        return name in (self._url, self._url + "/")

    def key(self, key_id: object, algorithm: str) -> dict[str, Any]:
        """The JWK for a token's header. While the issuer is down, an unknown id proves nothing."""
        with self._lock:
            now = self._clock()
            wanted = now - self._fetched >= FRESH_SECONDS or not self._find(key_id, algorithm)
            if wanted and now - self._tried >= COOLDOWN_SECONDS:
                self._refresh(now)
            if now - self._fetched < STALE_SECONDS and (key := self._find(key_id, algorithm)):
                return key
            if self._failure:
                raise type(self._failure)(self._failure.message)
            raise Unauthorized("the issuer has no such signing key")

    def _find(self, key_id: object, algorithm: str) -> dict[str, Any] | None:
        usable = [
            key
            for key in self._keys
            if key.get("use", "sig") == "sig"
            and key.get("alg", algorithm) == algorithm
            and key_id in (None, key.get("kid"))
        ]
        # A token may leave out its key's id only where there is no choice.
        return usable[0] if usable and (key_id is not None or len(usable) == 1) else None

    def _refresh(self, now: float) -> None:
        self._tried = now
        try:
            discovery = self._get(f"{self._url}/.well-known/openid-configuration")
            if not self.is_named(discovery.get("issuer")):
                raise IssuerMisconfigured("JWT_ISSUER is not the `issuer` of its own discovery document.")
            keys = self._get(self._secure(str(discovery.get("jwks_uri")), "The issuer's jwks_uri")).get("keys")
            if not isinstance(keys, list):
                raise IssuerUnavailable("The issuer's key set has no `keys`.")
        except ServiceError as error:
            self._failure = error
        else:
            self._keys = [key for key in keys if isinstance(key, dict)]
            self._fetched, self._failure = now, None

    def _get(self, url: str) -> dict[str, Any]:
        try:
            with self._http.request("GET", url, preload_content=False, redirect=False) as response:
                if response.status != 200:
                    passing = response.status >= 500 or response.status == 429
                    failure = IssuerUnavailable if passing else IssuerMisconfigured
                    raise failure(f"{url} answered {response.status}.")
                document = json.loads(response.read(_MAX_BYTES))
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise IssuerUnavailable(f"{url} could not be read: {type(error).__name__}.") from None
        if not isinstance(document, dict):
            raise IssuerUnavailable(f"{url} is not a JSON object.")
        return document

    def _secure(self, url: str, what: str) -> str:
        parts = urlsplit(url)
        loopback = self._allow_loopback and parts.hostname in ("127.0.0.1", "localhost", "::1")
        if not (parts.hostname and (parts.scheme == "https" or (parts.scheme == "http" and loopback))):
            raise IssuerMisconfigured(f"{what} must be an https URL.")
        return url


class Jwts:
    def __init__(self, settings: Settings) -> None:
        def setting(name: str) -> str:
            return settings.environ.get(name, "").strip()

        self._issuer = Issuer(setting("JWT_ISSUER"), allow_loopback=settings.emulator is not None)
        self._audiences = _comma_list(setting("JWT_AUDIENCE"))
        self._tenant = setting("JWT_TENANT") or "default"
        self._profiles = _comma_list(setting("JWT_PROFILES")) or ("default",)
        daily_tokens = setting("JWT_DAILY_TOKENS") or str(DAILY_TOKENS)
        if not self._audiences:
            raise IssuerMisconfigured("JWT_AUDIENCE is blank, which would admit every app of the issuer.")
        if not daily_tokens.isdecimal():
            raise IssuerMisconfigured("JWT_DAILY_TOKENS must be a whole number.")
        self._daily_tokens = int(daily_tokens)

    def verify(self, token: str) -> Grant:
        """Raises `Unauthorized`, whose reason never quotes the token, or a failure of the issuer."""
        try:
            claims = self._claims(token)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Unauthorized(type(error).__name__) from None
        if not self._is_for_us(claims):
            raise Unauthorized("the token is for another audience")
        if not is_user_id(claims["sub"]):
            raise Unauthorized("the subject is not a usable user id")
        return Grant(
            tenant=self._tenant,
            credential="jwt",
            profiles=None if "*" in self._profiles else self._profiles,
            user_daily_tokens=self._daily_tokens,
            subject=claims["sub"],
            expires=int(claims["exp"]) + CLOCK_SKEW_SECONDS,
        )

    def _claims(self, token: str) -> dict[str, Any]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        algorithm = unverified["header"].get("alg")
        if algorithm not in ALGORITHMS:
            raise Unauthorized("the algorithm is not allowed")
        if not self._issuer.is_named(unverified["payload"].get("iss")):
            raise Unauthorized("the token is from another issuer")
        return jwt.decode(
            token,
            jwt.PyJWK(self._issuer.key(unverified["header"].get("kid"), algorithm), algorithm),
            algorithms=[algorithm],
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "sub"], "verify_aud": False, "enforce_minimum_key_length": True},
        )

    def _is_for_us(self, claims: Mapping[str, Any]) -> bool:
        # A Cognito access token names its app in `client_id`, and has `aud` only if bound to a resource.
        access_token = claims.get("token_use") == "access"
        audience = claims.get("aud", claims.get("client_id") if access_token else None)
        return any(name in self._audiences for name in (audience if isinstance(audience, list) else [audience]))


def _comma_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
