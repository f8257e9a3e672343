"""The configuration in effect, and making one current.

It is the newest version in the table that is sound, or else the stack's first. History only grows: a rollback is a new
version with an old one's content.
"""

import threading
import time
from typing import Any, NamedTuple

from context_mode.config.fields import ConfigError
from context_mode.config.overrides import choose
from context_mode.config.schema import Config, Profile
from context_mode.config.sources import MAX_BYTES, check_deployable, first_document, parse_config
from context_mode.core.errors import ModelMisconfigured, NotFound, StoreUnavailable
from context_mode.core.policy import Policy
from context_mode.core.text import json_bytes
from context_mode.observe import traced
from context_mode.settings import Settings
from context_mode.store.configs import CURRENT, Configs, Version, version_of
from context_mode.store.service_state import ServiceState


class Resolved(NamedTuple):
    """A profile as it applies to one session at one time."""

    name: str
    config: Config
    profile: Profile
    policy: Policy
    version: int
    variant: str
    """The overrides that apply, such as `control`, `short` or `short+night`; or empty."""


class LiveConfig:
    def __init__(self, settings: Settings, state: ServiceState) -> None:
        self._settings = settings
        self._state = state
        self._lock = threading.Lock()
        self._seen: Version | None = None
        self._good: tuple[int, Config] | None = None
        self._resolved: dict[tuple[int, str, tuple[str, ...], str], Resolved] = {}

    def current(self) -> Config:
        return self._load()[1]

    def resolve(self, profile: str, session_key: str, now: float) -> Resolved:
        """A session keeps its variant for as long as `session_key` and the weights stay the same."""
        version, config = self._load()
        if (base := config.profiles.get(profile)) is None:
            raise NotFound(
                f"There is no profile named {profile[:80]!r}. GET /v1/models lists those you may use.",
                code="model.not_found",
                param="model",
            )
        overrides, variant = choose(base.overrides, session_key, now) if base.overrides else ([], "")
        key = version, profile, tuple(override.name for override in overrides), variant
        if (resolved := self._resolved.get(key)) is None:
            changed = base.overridden(overrides) if overrides else base
            resolved = Resolved(profile, config, changed, config.policy(changed), version, variant)
            self._resolved[key] = resolved
        return resolved

    def _load(self) -> tuple[int, Config]:
        with self._lock:
            newest = version_of(self._state.get(CURRENT))
            if self._good is None or newest != self._seen:
                try:
                    self._good = self._newest_sound(newest)
                    self._resolved = {}
                except (StoreUnavailable, ModelMisconfigured):
                    if self._good is None:
                        raise
                self._seen = newest
            return self._good

    def _newest_sound(self, newest: Version) -> tuple[int, Config]:
        reason = ""
        for version in Configs(self._state.table).back_from(newest):
            try:
                return version.number, checked(document_of(version, self._settings), self._settings)
            except ConfigError as error:
                reason = str(error)
                with traced(self._settings, "config.load", "", config_version=version.number) as trace:
                    trace.note(problem=reason)
                    trace.fail(ModelMisconfigured(reason, code="config.invalid"))
        raise ModelMisconfigured(f"The service's configuration cannot be used. {reason}")


def document_of(version: Version, stack: Settings) -> Any:
    return version.document() if version.body else first_document(stack.environ, stack.region)


def checked(document: Any, stack: Settings) -> Config:
    """The config, if the stack with these settings can run it."""
    config = parse_config(document)
    if stack.emulator is None:
        check_deployable(config)
    return config


def push(configs: Configs, stack: Settings, document: Any, *, note: str = "", expect: int | None = None) -> Version:
    """`expect` is the version that the document was based on. What is already current is not added again."""
    checked(document, stack)
    body = json_bytes(document)
    if len(body) > MAX_BYTES:
        raise ConfigError(f"The config is too large: as JSON it may be at most {MAX_BYTES // 1024} KB.")
    if len(note) > 200 or not note.isprintable():
        raise ConfigError("A note is one line of at most 200 characters.")
    newest = _newest(configs, expect)
    if body == newest.body and configs.current() == newest:
        return newest
    return _add(configs, newest, body, newest.number, note)


def rollback(configs: Configs, stack: Settings, *, to: int | None = None, expect: int | None = None) -> Version:
    """Restore version `to`, or else undo the last push. Repeating it walks further back."""
    newest = _newest(configs, expect)
    if to is None and not newest.body:
        raise ConfigError("There is nothing to roll back: the stack's parameters are the config in effect.")
    old = configs.get(newest.undo if to is None else to)
    try:
        checked(document_of(old, stack), stack)
    except ConfigError as error:
        raise ConfigError(f"Version {old.number} cannot be restored. Pick another with --to.\n{error}") from None
    return _add(configs, newest, old.body, old.undo, f"rollback to version {old.number}")


def _newest(configs: Configs, expect: int | None) -> Version:
    newest = next(configs.history())
    if expect is not None and newest.number != expect:
        raise ConfigError(f"The config is at version {newest.number}, not {expect}, so nothing was changed.")
    return newest


def _add(configs: Configs, newest: Version, body: bytes, undo: int, note: str) -> Version:
    version = Version(newest.number + 1, body, undo, int(time.time()), note)
    configs.add(version)
    return version
