"""The prompt that a turn would send. It writes nothing, and calls no model but to embed the question."""

import math
from typing import Any

from context_mode import tokenizer
from context_mode.access.callers import Caller
from context_mode.core.errors import NotFound
from context_mode.core.prompt import Ask
from context_mode.core.turns import Address
from context_mode.observe import Trace
from context_mode.providers.gateway import request_body
from context_mode.providers.openai import chat_messages
from context_mode.service import rights
from context_mode.service.answering import report, stamped
from context_mode.service.context import gather_unstored
from context_mode.service.requests import TurnRequest
from context_mode.service.wiring import Services
from context_mode.store.heads import SessionKey


def preview(
    services: Services,
    caller: Caller,
    session_id: str,
    profile: str,
    ask: Ask,
    trace: Trace,
    *,
    upstream: bool,
    explain: Address | None = None,
    or_empty: bool = False,
) -> dict[str, Any]:
    """The receipt, beside the `upstream` body or else the messages in Chat Completions form.

    With `or_empty`, an unknown session is previewed as its first turn would find it.
    """
    rights.require_trust(caller, "preview prompts")
    key = SessionKey.of(caller.owner, session_id)
    resolved = rights.allowed_profile(services, caller, key, profile)
    request = TurnRequest(caller, profile, ask, deadline=0, session_id=session_id)
    try:
        turns = services.sessions.open(key)
    except NotFound:
        if not or_empty:
            raise
        turns = None
    context = gather_unstored(services, turns, request, resolved.policy)
    assembly = context.assemble(resolved.policy, tokenizer.count)
    if resolved.policy.mode == "stateless" and turns and not context.history.drafts and (tip := turns.newest()):
        # A turn would not read the session, but whoever previews one wants to know what it goes without.
        assembly.receipt["full_history_tokens"] += math.ceil(tip.lineage.tokens * resolved.policy.token_margin)
        assembly.receipt["dropped"].insert(0, {"what": "turns", "reason": "stateless", "turns": [1, tip.number]})
    report(trace, stamped(assembly.receipt, resolved))
    model, prompt = resolved.config.models[resolved.profile.model], context.loaded(assembly.prompt)
    shown: dict[str, Any] = request_body(model, prompt) if upstream else {"messages": chat_messages(prompt)}
    if explain:
        shown["explanation"] = context.recall.explain(explain, assembly.receipt) if context.recall else "recall_off"
    return {**shown, "receipt": assembly.receipt}
