"""The routes about no one session: health, profiles, usage, and what is kept of an end user."""

from dataclasses import asdict
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from context_mode.api.call import Call, Json, Route
from context_mode.api.fields import Fields, invalid, parse
from context_mode.api.pages import deleted, listing
from context_mode.core.errors import NotFound
from context_mode.core.facts import MAX_FACT_CHARACTERS
from context_mode.core.turns import Fact
from context_mode.service import erase, memories, usage

_FIRST_DAY = date(1970, 1, 1)
_USUAL_DAYS = 30
_LAST_SECOND = 253_402_300_799
"""Of the year 9999."""


def _one_line(text: str) -> str:
    """As a prompt lists it, and as a model's facts are stored."""
    if not (line := " ".join(text.split())):
        raise ValueError("must not be blank")
    if len(line) > MAX_FACT_CHARACTERS:
        raise ValueError(f"may hold at most {MAX_FACT_CHARACTERS} characters")
    return line


class Correction(Fields):
    text: Annotated[str, AfterValidator(_one_line)]


class NewMemory(Correction):
    created_at: Annotated[int, Field(ge=1, le=_LAST_SECOND)] | None = None


def health(call: Call) -> Json:
    return {"status": "ok"}


def list_models(call: Call) -> Json:
    return listing(map(model_object, _profiles(call)))


def get_model(call: Call, profile: str) -> Json:
    if profile not in _profiles(call):
        raise NotFound("No profile has this name. GET /v1/models lists them.", code="model.not_found")
    return model_object(profile)


def list_memories(call: Call) -> Json:
    return listing(map(memory_object, memories.browse(call.services, call.caller)))


def add_memory(call: Call) -> Json:
    new = parse(NewMemory, call.body)
    return memory_object(memories.add(call.services, call.caller, new.text, new.created_at))


def correct_memory(call: Call, memory: str) -> Json:
    return memory_object(memories.correct(call.services, call.caller, memory, parse(Correction, call.body).text))


def delete_memories(call: Call, memory: str | None = None) -> Json:
    memories.delete(call.services, call.caller, memory)
    return deleted("memory", memory)


def delete_user(call: Call) -> Json:
    erase.user(call.services, call.caller)
    return deleted("user", call.caller.owner.user)


def get_usage(call: Call) -> Json:
    last = _day(call, "end", usage.today())
    first = _day(call, "start", last - _USUAL_DAYS + 1)
    if first > last:
        raise invalid("start", "must not be after `end`, which is today unless given")
    page = usage.report(call.services, call.caller, first, last)
    return listing(map(usage_object, page.entries), page.has_more)


def _day(call: Call, name: str, default: int) -> int:
    try:
        return (date.fromisoformat(given) - _FIRST_DAY).days if (given := call.query.get(name, "").strip()) else default
    except ValueError:
        raise invalid(name, "must be a date, as in 2027-01-31") from None


def _profiles(call: Call) -> list[str]:
    allowed = call.caller.profiles
    return [name for name in call.services.config.current().profiles if allowed is None or name in allowed]


def memory_object(fact: Fact) -> dict[str, Any]:
    return {
        "id": fact.id,
        "object": "memory",
        "text": fact.text,
        "conversation_id": fact.session_id or None,
        "created_at": fact.created_at,
    }


def usage_object(used: usage.Used) -> dict[str, Any]:
    day = (_FIRST_DAY + timedelta(used.day)).isoformat()
    return {"id": f"{day}/{used.profile}", "object": "usage", **asdict(used), "day": day}


def model_object(profile: str) -> dict[str, Any]:
    return {"id": profile, "object": "model", "created": 0, "owned_by": "context-mode"}


ROUTES = (
    Route("GET", "/health", health),
    Route("GET", "/v1/models", list_models),
    Route("GET", "/v1/models/{profile}", get_model),
    Route("GET", "/v1/memories", list_memories),
    Route("POST", "/v1/memories", add_memory),
    Route("POST", "/v1/memories/{memory}", correct_memory),
    Route("DELETE", "/v1/memories", delete_memories),
    Route("DELETE", "/v1/memories/{memory}", delete_memories),
    Route("GET", "/v1/usage", get_usage, ("start", "end")),
    Route("DELETE", "/v1/users/me", delete_user),
)
