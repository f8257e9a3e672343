"""The way to every model: concessions, one retry, a circuit breaker, and a fallback."""

import json
import random
import re
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from context_mode.aws import Aws
from context_mode.config.models import ModelConfig
from context_mode.core.errors import (
    ModelMisconfigured,
    ModelRefused,
    ModelThrottled,
    ModelTimeout,
    ModelUnavailable,
    ServiceError,
)
from context_mode.core.messages import Message, Text
from context_mode.core.prompt import Options, Prompt
from context_mode.core.replies import Delta, Reply, Restart
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.providers.breaker import Breaker
from context_mode.providers.client import ModelClient, ProviderKeys
from context_mode.providers.concessions import Negotiation
from context_mode.providers.failures import Exhausted, Garbled, ProviderError, ToldToWait
from context_mode.providers.fitting import fit
from context_mode.providers.provider import Request
from context_mode.providers.reply_builder import apart_from_thinking
from context_mode.providers.transport import Stopped, timed_out
from context_mode.settings import Settings
from context_mode.store.service_state import ServiceState

__all__ = ["Control", "ModelGateway", "request_body"]

BACKOFF_SECONDS = 0.2
EMBEDDING_SECONDS = 1.5
"""The longest that a turn waits for an embedding."""

_LONGEST_BACKOFF_SECONDS = 5.0
_SHORTEST_CALL_SECONDS = 1.0
_EMBEDDINGS_AT_ONCE = 4
_SMALLER_BATCHES = (8, 1)
_PASSING = (ModelTimeout, ModelThrottled, ModelUnavailable)
_GREETING = (Message.of("user", "Say OK."),)

Events = Generator[Delta | Restart | Reply, None, None]


def request_body(model: ModelConfig, prompt: Prompt) -> dict[str, Any]:
    """Exactly what the provider would first be sent."""
    return dict(json.loads(fit(model, prompt).request.payload))


@dataclass
class _Call:
    prompt: Prompt
    deadline: float
    trace: Trace
    control: Control
    started: float
    answered: bool = False
    """Some model has sent a first token."""
    void: bool = False
    """The consumer holds deltas that a further request would replace."""

    @property
    def spare_seconds(self) -> float:
        """How long we could wait and still make another call."""
        return self.deadline - time.time() - _SHORTEST_CALL_SECONDS


class ModelGateway:
    def __init__(self, settings: Settings, aws: Aws, state: ServiceState) -> None:
        self._settings = settings
        self._aws = aws
        self._state = state
        self._keys = ProviderKeys(settings, aws)
        self._lock = threading.Lock()
        self._clients: dict[str, ModelClient] = {}
        self._breakers: dict[str, Breaker] = {}

    def stream(
        self,
        models: Mapping[str, ModelConfig],
        name: str,
        prompt: Prompt,
        *,
        deadline: float,
        trace: Trace,
        control: Control,
    ) -> Events:
        """Deltas, and last the reply. Ends by `deadline`, in epoch seconds.

        Nothing is retried once `control.shown` is set. A background call's reply has no thinking in its text.
        """
        call = _Call(prompt, deadline, trace, control, time.perf_counter())
        with closing(self._with_fallback(models, name, call)) as events:
            for event in events:
                if control.background and isinstance(event, Reply):
                    event = apart_from_thinking(event, models[name].name)
                yield event

    def embed(
        self,
        models: Mapping[str, ModelConfig],
        name: str,
        texts: Sequence[str],
        *,
        query: bool,
        deadline: float,
        trace: Trace,
        control: Control,
    ) -> list[list[float]]:
        """A vector for each text, none of which may be blank. `query` says that they are questions, not passages.

        There is no retry, and no fallback, whose vectors would mean something else.
        """
        client, breaker = self._client(name, models[name]), self._breaker(f"{name}#embeddings", control)
        if not control.background:
            deadline = min(deadline, time.time() + EMBEDDING_SECONDS)

        def ask(request: Request) -> list[list[float]]:
            # The fields about a model on the request's log line are the chat model's.
            return client.embed(request, deadline, Trace(), control)

        def in_batches(most: int | None) -> list[list[float]]:
            """Batching is ours, so a refused batch is tried again in smaller ones."""
            requests = client.embedding_requests(texts, most, query=query)
            trace.count("EmbeddingCalls", len(requests))
            try:
                with ThreadPoolExecutor(_EMBEDDINGS_AT_ONCE) as pool:
                    found = list(chain.from_iterable((pool.map if len(requests) > 1 else map)(ask, requests)))
            except ProviderError as error:
                smaller = [size for size in _SMALLER_BATCHES if size * len(requests) < len(texts)]
                if smaller and (error.refuses or (error.status == 413 and error.says("batch"))):
                    return in_batches(smaller[0])
                raise
            client.lessons.texts_at_once = most
            return found

        probe = breaker.admit(trace)
        try:
            try:
                vectors = in_batches(client.lessons.texts_at_once)
            except ProviderError as error:
                raise _logged(error, error.translated(), trace) from None
            except Stopped:
                raise timed_out() from None
        except ServiceError as failure:
            if _is_outage(failure) and not control.stop.is_set():
                breaker.failed(trace, probe=probe)
            raise
        breaker.succeeded(trace, probe=probe)
        if len(vectors) != len(texts) or len(set(map(len, vectors))) > 1:
            raise Garbled
        return vectors

    def _with_fallback(self, models: Mapping[str, ModelConfig], name: str, call: _Call) -> Events:
        """A fallback's own fallback is not asked."""
        trace, fallback = call.trace, models[name].fallback
        try:
            yield from self._ask(name, models[name], call, last_resort=fallback is None)
        except (*_PASSING, Exhausted) as failure:
            if fallback is None or call.control.shown or call.spare_seconds < 0:
                raise
            trace.count("Fallbacks")
            trace.note(fallback_model=fallback)
            trace.survive("model", failure)
            try:
                yield from self._ask(fallback, models[fallback], call, last_resort=True)
            except (ModelRefused, ModelMisconfigured) as error:
                # The request may be fine for the model it was meant for, so the answer is still "try again".
                trace.survive("fallback", error)
                if isinstance(error, ModelMisconfigured):
                    trace.count("SetupErrors")
                raise failure from None

    def _ask(self, name: str, model: ModelConfig, call: _Call, *, last_resort: bool) -> Events:
        client, breaker = self._client(name, model), self._breaker(name, call.control)
        negotiation = Negotiation(model, call.prompt, client.lessons, probe=call.control.probe)
        if call.deadline <= time.time():
            raise timed_out()
        probe = breaker.admit(call.trace)
        alive = retried = False
        while True:
            if call.void:
                call.void = False
                yield Restart()
            if call.control.stop.is_set():
                yield Reply((Text(""),), "cancelled", None)
                return
            try:
                with closing(client.call(negotiation.offer, call.deadline, call.trace, call.control)) as events:
                    first = next(events)
                    if not (isinstance(first, Reply) and first.finish == "cancelled"):
                        _answering(call, negotiation)
                        breaker.succeeded(call.trace, probe=probe)
                        alive, probe = True, False
                    yield first
                    yield from events
                    return
            except ProviderError as error:
                if not call.void and negotiation.concede(error):
                    continue
                failure = _blamed(negotiation.verdict(error), client, call)
                if not call.void and isinstance(failure, ModelUnavailable):
                    negotiation.before_retry(error)
            except ServiceError as error:
                failure = error
            wait = None if retried or call.control.shown else _backoff(failure, model, call, last_resort)
            if wait is None:
                if not alive and _is_outage(failure):
                    breaker.failed(call.trace, probe=probe)
                elif probe:
                    breaker.succeeded(call.trace, probe=True)
                raise failure
            retried = True
            call.control.stop.wait(wait)

    def _client(self, name: str, model: ModelConfig) -> ModelClient:
        with self._lock:
            client = self._clients.get(name)
            if client is None or (client.model is not model and client.model != model):
                client = self._clients[name] = ModelClient(model, self._settings, self._aws, self._keys)
            return client

    def _breaker(self, name: str, control: Control) -> Breaker:
        name += "#background" if control.background else ""
        return self._breakers.get(name) or self._breakers.setdefault(name, Breaker(self._state, name))


def _answering(call: _Call, negotiation: Negotiation) -> None:
    if not call.answered:
        call.trace.count("TimeToFirstTokenMs", (time.perf_counter() - call.started) * 1000)
    call.answered = call.void = True
    call.control.left_out = negotiation.offer.left_out
    negotiation.accepted()
    if negotiation.made:
        call.trace.note(model_concessions=list(map(str, negotiation.made)))


def _blamed(error: ProviderError, client: ModelClient, call: _Call) -> ServiceError:
    """Where the set-up is in doubt, a greeting tells whether it or the input is refused."""
    model = client.model
    failure = error.blamed(model, call.prompt)
    untried = (model.extra_body or model.extra_headers) and not client.lessons.answered
    if type(failure) is ModelRefused and (untried or error.may_be_of_set_up) and not call.control.probe:
        greeting = Negotiation(model, Prompt("", _GREETING, Options(), call.prompt.max_tokens), client.lessons)
        try:
            with closing(
                client.call(greeting.offer, call.deadline, Trace(), Control(stop=call.control.stop))
            ) as events:
                next(events)
            greeting.accepted()
        except ProviderError as again:
            if again.repeats(error):
                failure = ModelMisconfigured("The model's provider refuses any request, as the model is configured.")
        except ServiceError as unclear:
            call.trace.survive("greeting", unclear)
    return _logged(error, failure, call.trace)


def _logged(error: ProviderError, failure: ServiceError, trace: Trace) -> ServiceError:
    """Only the provider's words tell one fault of set-up from another. Other errors may quote a user."""
    if isinstance(failure, ModelMisconfigured):
        trace.note(model_message=re.sub(r"\bsk-[\w*-]+", "[hidden]", error.message)[:500])
    return failure


def _backoff(error: ServiceError, model: ModelConfig, call: _Call, last_resort: bool) -> float | None:
    """Seconds to wait before the one retry, or None if there should be none."""
    if not isinstance(error, _PASSING):
        return None
    if isinstance(error, ToldToWait):
        wait = float(error.retry_after or 0)
    else:
        wait = BACKOFF_SECONDS * random.uniform(0.5, 1.5) * (3 if isinstance(error, ModelThrottled) else 1)
    # A second silence must not use up the fallback's time.
    reserved = 2 * model.timeout_seconds if isinstance(error, ModelTimeout) and not last_resort else 0
    return wait if wait <= min(_LONGEST_BACKOFF_SECONDS, call.spare_seconds - reserved) else None


def _is_outage(error: ServiceError) -> bool:
    """A throttle or a refusal comes from a model that is up, and one caller could cause it for all."""
    return isinstance(error, ModelTimeout | ModelUnavailable) and not isinstance(error, Garbled)
