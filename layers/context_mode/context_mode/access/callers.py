"""Who a request comes from: what its credential grants, for which end user it acts, and whose metadata is whose."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from context_mode.core.errors import Forbidden, InvalidRequest, Unauthorized

SERVERS = "metadata"
USERS = "user_metadata"
"""What a key wrote is the server's, and an end user's JWT keeps its own beside it. A conversation, a message and a
response's echo are each stored with a mapping that may hold both, among other fields."""


class Owner(NamedTuple):
    """Whose sessions these are. To any other owner they are unknown."""

    tenant: str
    user: str = ""


class Caller(NamedTuple):
    owner: Owner
    credential: str
    """The key's public id, or `jwt`."""
    trusted: bool = True
    """False for a browser's token: it sends only user messages and reads only the visible conversation."""
    profiles: frozenset[str] | None = None
    """The profiles that it may use. None is all of them."""
    daily_tokens: int = 0
    """The credential's quota. 0 is none."""
    user_daily_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Grant:
    tenant: str
    credential: str
    """The key's public id, or `jwt`."""
    profiles: tuple[str, ...] | None = None
    """None is all of them."""
    require_user: bool = False
    daily_tokens: int = 0
    user_daily_tokens: int = 0
    subject: str = ""
    """The end user that a JWT names. Empty for a key."""
    expires: int = 0
    """When a JWT stops being accepted, in epoch seconds. 0 for a key."""

    def to_context(self) -> dict[str, str]:
        """The gateway passes on only flat values, as text. `tenant` and `credential` are for access logs."""
        return {"tenant": self.tenant, "credential": self.credential, "grant": json.dumps(asdict(self))}

    @classmethod
    def from_context(cls, context: Mapping[str, Any]) -> Self | None:
        try:
            fields = json.loads(context["grant"])
            profiles = fields.pop("profiles", None)
            return cls(**fields, profiles=None if profiles is None else tuple(profiles))
        except (KeyError, TypeError, ValueError, AttributeError):
            return None


MAX_USER_ID = 256
_HEADER = "X-User-Id"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def is_user_id(text: str) -> bool:
    return 0 < len(text) <= MAX_USER_ID and text == text.strip() and not _UNPRINTABLE.search(text)


def caller_from(authorizer_context: Mapping[str, Any], user_header: str | None) -> Caller:
    """The authorizer's answer is cached by credential, so whatever varies by request is settled here."""
    grant = Grant.from_context(authorizer_context)
    if grant is None:
        raise Unauthorized("Send a key in the header `Authorization: Bearer KEY`.")
    if grant.expires and time.time() >= grant.expires:
        raise Unauthorized("The token has expired.")
    return Caller(
        owner=Owner(grant.tenant, _user(grant, user_header)),
        credential=grant.credential,
        trusted=not grant.subject,
        profiles=None if grant.profiles is None else frozenset(grant.profiles),
        daily_tokens=grant.daily_tokens,
        user_daily_tokens=grant.user_daily_tokens,
    )


def _user(grant: Grant, header: str | None) -> str:
    if header is None:
        if grant.require_user:
            message = f"This key needs an end user: send their id in the {_HEADER} header."
            raise InvalidRequest(message, code="user.id.missing", param=_HEADER)
        return grant.subject
    user = header.strip(" \t")
    if not user:
        message = f"The {_HEADER} header is blank. Send the end user's id in it."
        raise InvalidRequest(message, code="user.id.missing", param=_HEADER)
    if not is_user_id(user):
        message = f"{_HEADER} must be 1 to {MAX_USER_ID} characters, with no control characters."
        raise InvalidRequest(message, code="user.id.invalid", param=_HEADER)
    if grant.subject and user != grant.subject:
        raise Forbidden(f"A token acts only for its own subject. Leave {_HEADER} out.", param=_HEADER)
    return user


def as_written(caller: Caller, sent: Mapping[str, Any]) -> Mapping[str, Any]:
    """What is stored of the fields that this caller sent."""
    if caller.trusted or SERVERS not in sent:
        return sent
    return {**_without(sent, SERVERS), USERS: sent[SERVERS]}


def as_seen(caller: Caller, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """What this caller reads. A key reads both, and the user's also as `metadata` where no key has written any."""
    own = {SERVERS: stored[USERS]} if USERS in stored else {}
    return {**own, **stored} if caller.trusted else {**_without(stored, SERVERS, USERS), **own}


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
