"""API keys. The table holds only each key's SHA-256, which is enough for 256 random bits."""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from context_mode.access.callers import Grant
from context_mode.core.errors import InvalidRequest, NotFound
from context_mode.store.table import Item, Table

PARTITION = "KEYS"
_ID_PREFIX = "key_"
_ID_DIGITS = 16
_ID = re.compile(f"{_ID_PREFIX}([0-9a-f]{{{_ID_DIGITS}}})")
_TENANT = re.compile(r"\w[\w.@-]{0,63}")
_SECRET = re.compile(r"[!-~]{1,512}")
_MAX_QUOTA = 10**15


@dataclass(frozen=True, slots=True)
class NewKey:
    id: str
    secret: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ApiKey:
    grant: Grant
    name: str
    created_at: int
    revoked_at: int
    """0 while the key works."""

    @property
    def id(self) -> str:
        return self.grant.credential


class Keys:
    def __init__(self, table: Table) -> None:
        self._table = table

    def create(
        self,
        tenant: str,
        *,
        secret: str | None = None,
        profiles: Iterable[str] | None = None,
        require_user: bool = False,
        daily_tokens: int = 0,
        user_daily_tokens: int = 0,
        name: str = "",
    ) -> NewKey:
        """`secret` is for the local stack's chosen key. Giving it again replaces that key's rights."""
        secret = f"cm-{secrets.token_hex(32)}" if secret is None else secret
        if not _TENANT.fullmatch(tenant):
            raise InvalidRequest("A tenant is 1 to 64 letters, digits and . _ @ -, such as `acme`.")
        if not _SECRET.fullmatch(secret):
            raise InvalidRequest("A key is 1 to 512 ASCII characters, with no spaces.")
        if not (0 <= daily_tokens <= _MAX_QUOTA and 0 <= user_daily_tokens <= _MAX_QUOTA):
            raise InvalidRequest(f"A quota is 1 to {_MAX_QUOTA:,} tokens, or 0 for none.")
        if len(name) > 200 or not name.isprintable():
            raise InvalidRequest("A key's name is one line of at most 200 characters.")
        item = {
            "pk": PARTITION,
            "sk": _hash(secret),
            "tenant": tenant,
            "profiles": json.dumps(None if profiles is None else sorted(set(profiles))),
            "require_user": require_user,
            "daily_tokens": daily_tokens,
            "user_daily_tokens": user_daily_tokens,
            "label": name,
            "created_at": int(time.time()),
        }
        self._table.put(item)
        return NewKey(_key(item).id, secret)

    def find(self, secret: str) -> ApiKey | None:
        """The key, unless it is unknown or revoked."""
        item = self._table.get((PARTITION, _hash(secret))) if _SECRET.fullmatch(secret) else None
        return _key(item) if item and "revoked_at" not in item else None

    def list(self) -> list[ApiKey]:
        """All keys, revoked ones too, oldest first."""
        return sorted(map(_key, self._table.prefixed(PARTITION, "")), key=lambda key: key.created_at)

    def revoke(self, id_or_secret: str) -> ApiKey:
        """The secret is accepted too, since a leaked key is found without its id. Safe to repeat."""
        public = _ID.fullmatch(id_or_secret.lower())
        item = next(self._table.prefixed(PARTITION, public[1] if public else _hash(id_or_secret)), None)
        if item is None:
            raise NotFound("There is no such key. `context-mode keys list` shows their ids.")
        expression = "SET revoked_at = if_not_exists(revoked_at, :now)"
        return _key(self._table.updated((PARTITION, item["sk"]), expression, now=int(time.time())))

    def delete(self, secret: str) -> None:
        """Unlike `revoke`, this leaves no record of the key."""
        self._table.delete((PARTITION, _hash(secret)))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8", "replace")).hexdigest()


def _key(item: Item) -> ApiKey:
    profiles = json.loads(item["profiles"])
    grant = Grant(
        tenant=item["tenant"],
        credential=_ID_PREFIX + item["sk"][:_ID_DIGITS],
        profiles=None if profiles is None else tuple(profiles),
        require_user=item["require_user"],
        daily_tokens=item["daily_tokens"],
        user_daily_tokens=item["user_daily_tokens"],
    )
    return ApiKey(grant, item["label"], item["created_at"], item.get("revoked_at", 0))
