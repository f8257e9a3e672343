"""The configuration file's shape, with its defaults and its limits."""

from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_serializer, field_validator, model_validator

from context_mode import tokenizer
from context_mode.config.fields import AnyCase, Name, Refusal, Section, Whole, choices, problems
from context_mode.config.models import ModelConfig
from context_mode.config.overrides import Override, combinations
from context_mode.core.policy import Mode, Policy

STATELESS = "stateless"
_WINDOW_TOKENS = 2_500
_LONG_RECALL_TOKENS = 3_000
# Every combination of overrides is checked, and most share one system prompt.
_count = lru_cache(maxsize=32)(tokenizer.count)


def _input_budget(profile: dict[str, Any]) -> int:
    return int(profile["max_context_tokens"] - profile["reserved_output_tokens"])


class Profile(Section):
    model: str
    summary_model: str = Field(default_factory=lambda so_far: so_far.get("model", ""))
    mode: Annotated[Mode, AnyCase] = "layered"
    system_prompt: str = ""
    max_context_tokens: Annotated[Whole, Field(ge=32, le=10_000_000)] = 32_000
    reserved_output_tokens: Annotated[Whole, Field(ge=1)] = Field(
        default_factory=lambda so_far: so_far["max_context_tokens"] // 5
    )
    window_size: Annotated[Whole, Field(ge=1, le=10_000)] = 8
    summary_threshold: Annotated[Whole, Field(ge=1, le=20_000)] = Field(
        default_factory=lambda so_far: so_far["window_size"] * 2
    )
    window_tokens: Annotated[Whole, Field(ge=0)] | None = None
    summarize: bool = True
    summary_tokens: Annotated[Whole, Field(ge=1)] = Field(
        default_factory=lambda so_far: max(1, min(500, _input_budget(so_far) // 6))
    )
    recall_tokens: Annotated[Whole, Field(ge=0)] = Field(
        default_factory=lambda so_far: min(1_000, _input_budget(so_far) // 4)
    )
    memory_tokens: Annotated[Whole, Field(ge=0)] = 0
    recall_scope: Annotated[Literal["session", "user"], AnyCase] = "session"
    embedding_model: str | None = None
    summary_instructions: Annotated[str, Field(max_length=2_000)] = ""
    memory_instructions: Annotated[str, Field(max_length=2_000)] = ""
    on_busy: Annotated[Literal["wait", "interrupt", "refuse"], AnyCase] = "wait"
    session_ttl_seconds: Annotated[Whole, Field(ge=1, le=100 * 365 * 86_400)] = 2_592_000
    overrides: Annotated[list[Override], Field(max_length=20)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        budget = self.max_context_tokens - self.reserved_output_tokens
        if budget <= 0:
            reason = f"must be less than max_context_tokens ({self.max_context_tokens})"
            raise Refusal(reason, "reserved_output_tokens")
        if self.summary_threshold < self.window_size:
            raise Refusal(f"must be at least window_size ({self.window_size})", "summary_threshold")
        for key in ("summary_tokens", "recall_tokens", "memory_tokens"):
            if getattr(self, key) > budget:
                raise Refusal(f"must be at most the input budget ({budget} tokens)", key)
        if len({override.name for override in self.overrides}) < len(self.overrides):
            raise Refusal("two have the same name", "overrides")
        if round(sum(override.weight or 0 for override in self.overrides), 6) > 100:
            raise Refusal("weights are percentages, and must add up to at most 100", "overrides")
        return self

    def overridden(self, overrides: Sequence[Override]) -> "Profile":
        """This profile as if its file held the overrides' keys, so that derived defaults follow them."""
        written = self.model_dump(exclude_unset=True, exclude={"overrides"})
        for override in overrides:
            written.update(override.set)
        return Profile.model_validate(written)


class Config(Section):
    """`model_dump()` holds only the keys that were written, and so parses back the same."""

    models: Annotated[dict[Name, ModelConfig], Field(min_length=1)]
    profiles: Annotated[dict[Name, Profile], Field(min_length=1)]

    @field_validator("profiles")
    @classmethod
    def _with_stateless(cls, profiles: dict[str, Profile]) -> dict[str, Profile]:
        # It keeps the system prompt, so that picking it is no way around the prompt.
        own = profiles.get(STATELESS)
        base = own or profiles.get("default") or next(iter(profiles.values()))
        written = base.model_dump(exclude_unset=True, exclude=None if own else {"mode", "overrides"})
        if written.setdefault("mode", STATELESS) != STATELESS:
            raise Refusal("the profile of this name must have the mode `stateless`", STATELESS, "mode")
        return {**profiles, STATELESS: Profile.model_validate(written)}

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name, model in self.models.items():
            if model.fallback == name:
                raise Refusal("must be another model", "models", name, "fallback")
            if model.fallback is not None:
                self._check_model_name(model.fallback, "models", name, "fallback")
        for name, profile in self.profiles.items():
            self._check_profile(profile, "profiles", name)
            for overrides in combinations(profile.overrides):
                self._check_overrides(profile, overrides, "profiles", name)
        return self

    def _check_model_name(self, name: str, *path: str) -> None:
        if name not in self.models:
            raise Refusal(f"must name an entry of [models]. {choices(name, self.models)}", *path)

    def _check_profile(self, profile: Profile, *path: str) -> None:
        self._check_model_name(profile.model, *path, "model")
        self._check_model_name(profile.summary_model, *path, "summary_model")
        if profile.embedding_model is not None:
            self._check_model_name(profile.embedding_model, *path, "embedding_model")
        policy = self.policy(profile)
        room = policy.input_budget / policy.token_margin
        # Bytes bound tokens, which spares most configs the tokenizer's load.
        size = len(profile.system_prompt.encode("utf-8", "replace"))
        if size >= room and _count(profile.system_prompt) >= room:
            reason = f"leaves no room for a message in the input budget ({policy.input_budget} tokens)"
            raise Refusal(reason, *path, "system_prompt")

    def _check_overrides(self, profile: Profile, overrides: list[Override], *path: str) -> None:
        path = (*path, "overrides", "+".join(override.name for override in overrides), "set")
        if any("overrides" in override.set for override in overrides):
            raise Refusal("overrides do not nest", *path, "overrides")
        try:
            changed = profile.overridden(overrides)
        except ValidationError as error:
            where, reason = problems(error)[0]
            raise Refusal(reason, *path, *where) from None
        if (changed.mode == STATELESS) != (profile.mode == STATELESS):
            raise Refusal("cannot switch to or from `stateless`: sessions would lose turns", *path, "mode")
        self._check_profile(changed, *path)

    @field_serializer("models", "profiles")
    def _as_written(self, tables: dict[str, Section]) -> dict[str, Any]:
        return {name: table.model_dump(exclude_unset=True) for name, table in tables.items()}

    def policy(self, profile: Profile) -> Policy:
        model = self.models[profile.model]
        # Only recall can make up for a smaller window, and a size that was chosen stands.
        shrinks = Policy(profile.mode).layered and not profile.model_fields_set & {"window_size", "summary_threshold"}
        grows = "recall_tokens" not in profile.model_fields_set
        budget = profile.max_context_tokens - profile.reserved_output_tokens
        return Policy(
            **profile.model_dump(include={field.name for field in fields(Policy)} - {"window_tokens"}),
            first_threshold=profile.summary_threshold * 3 // 2 * shrinks,
            window_tokens=_WINDOW_TOKENS * shrinks if profile.window_tokens is None else profile.window_tokens,
            long_recall_tokens=min(_LONG_RECALL_TOKENS, budget // 8) * grows,
            token_margin=model.token_margin,
            replay_reasoning=model.replay_reasoning,
        )
