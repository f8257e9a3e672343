"""Any endpoint that speaks Chat Completions.

What a server will want back goes in the state of the reply's reasoning: `field`, the name under which its thinking
came, if not `reasoning_content`; `message`, opaque fields of the message; and `calls`, those of each call by position.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from context_mode.config.models import ModelConfig
from context_mode.core.messages import File, Image, Message, Reasoning, Text
from context_mode.core.prompt import Options, OutputFormat, Prompt
from context_mode.core.replies import Finish, Usage
from context_mode.core.text import to_json
from context_mode.providers.failures import Garbled, ProviderError
from context_mode.providers.provider import (
    EventReader,
    Json,
    Provider,
    Reader,
    Request,
    given,
    merged,
    output_cap,
    streams,
    tokens,
)
from context_mode.providers.reply_builder import Call, ReplyBuilder, is_json

_TEXTS_AT_ONCE = 32
"""The least that common servers take in one request for embeddings."""
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation", "refusal"), "content_filter"),
}
_BROKEN_FINISHES = ("error", "abort", "canceled", "insufficient_system_resource", "network_error")
_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_PLAIN = frozenset(("role", "content", "refusal", "tool_calls", "index", "id", "type", "function", *_THINKING_FIELDS))
_OPAQUE = "signature|encrypted|opaque|extra_content|reasoning_details|thinking_blocks|provider_specific_fields"
_IN_PIECES = ("text", "summary", "thinking", "signature")


class OpenAi(Provider):
    @staticmethod
    def request(model: ModelConfig, prompt: Prompt) -> Request:
        sent = body(model, prompt)
        return Request("/chat/completions", sent, sent["stream"])

    @staticmethod
    def reader(model: ModelConfig, prompt: Prompt, reply: ReplyBuilder) -> Reader:
        return Chunks(reply)

    @staticmethod
    def embedding_requests(model: ModelConfig, texts: Sequence[str], *, query: bool) -> Iterator[Request]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = list(texts[start : start + _TEXTS_AT_ONCE])
            yield Request("/embeddings", {**model.extra_body, "model": model.name, "input": batch})

    @staticmethod
    def embeddings(answer: Json) -> tuple[list[list[float]], int]:
        rows = sorted(answer["data"], key=lambda row: row.get("index") or 0)
        return [row["embedding"] for row in rows], int((answer.get("usage") or {}).get("prompt_tokens") or 0)


PROVIDER = OpenAi


def chat_messages(prompt: Prompt) -> list[Json]:
    """The prompt's messages, system layer first, without reasoning."""
    system = [{"role": "system", "content": prompt.system}] if prompt.system.strip() else []
    return [*system, *map(_message, prompt.messages)]


def body(model: ModelConfig, prompt: Prompt) -> Json:
    options, messages = prompt.options, chat_messages(prompt)
    offset = len(messages) - len(prompt.messages)
    for sent, message in zip(messages[offset:], prompt.messages, strict=True):
        if message.role == "assistant":
            _add_reasoning(sent, message, model)
    if model.cache_points:
        for index in {*range(offset), *(index + offset for index in prompt.cache_after)}:
            _mark_for_cache(messages[index])
    streamed = streams(model, tools=bool(options.tools))
    return {
        **given(stream_options={"include_usage": True} if streamed and model.stream_usage else None),
        **given(reasoning_effort=(options.tools and model.effort_with_tools) or None),
        **model.extra_body,
        **options.extras,
        **given(temperature=options.temperature, top_p=options.top_p, stop=list(options.stop) or None),
        **given(response_format=options.output and _response_format(options.output)),
        **_tools(options),
        "model": model.name,
        "messages": messages,
        **given(**{model.max_tokens_field: output_cap(model, prompt)}),
        "stream": streamed,
    }


def _message(message: Message) -> Json:
    sent = {"role": message.role, **given(tool_call_id=message.call_id or None), "content": _content(message)}
    if calls := message.calls:
        sent["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    return sent


def _content(message: Message) -> Any:
    """One string where that will do, since not every server takes a list."""
    if not any(isinstance(part, Image | File) for part in message.parts):
        return message.text or None
    content: list[Json] = []
    for part in message.parts:
        if isinstance(part, Image):
            content.append({"type": "image_url", "image_url": given(url=part.url, detail=part.detail)})
        elif isinstance(part, File):
            content.append({"type": "file", "file": {"filename": part.name, "file_data": part.url}})
        elif isinstance(part, Text) and content and "text" in content[-1]:
            content[-1]["text"] += f"\n\n{part.text}"
        elif isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
    return content


def _add_reasoning(sent: Json, message: Message, model: ModelConfig) -> None:
    """Thinking and opaque fields go back under the names that they came by."""
    calls, field = sent.get("tool_calls", []), "reasoning_content"
    own = [part for part in message.parts if isinstance(part, Reasoning)]
    for part in own:
        state = json.loads(part.state or "{}")
        field = state.get("field", field)
        sent.update(state.get("message", {}))
        for position, call in enumerate(calls):
            call.update(state.get("calls", {}).get(str(position), {}))
    thinking = "".join(part.text for part in own)
    if thinking and field == "content":
        said = [{"type": "text", "text": sent["content"]}] if sent["content"] else []
        sent["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}, *said]
    # A model that demands the field demands it of imported replies, and of other models', too.
    elif field and (thinking or model.replay_reasoning == "always"):
        sent[field] = thinking
    if calls and model.call_signature:
        calls[0].setdefault("extra_content", {"google": {"thought_signature": model.call_signature}})


def _mark_for_cache(sent: Json) -> None:
    """The marker that gateways such as OpenRouter and LiteLLM pass on to models that need one."""
    if isinstance(sent["content"], str):
        sent["content"] = [{"type": "text", "text": sent["content"]}]
    if sent["content"]:
        sent["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _tools(options: Options) -> Json:
    if not options.tools:
        return {}
    functions = [
        given(
            name=tool.name,
            description=tool.description or None,
            parameters=tool.parameters,
            strict=tool.strict,
        )
        for tool in options.tools
    ]
    forced = options.forced_tool and {"type": "function", "function": {"name": options.forced_tool}}
    return given(
        tools=[{"type": "function", "function": function} for function in functions],
        tool_choice=forced or (None if options.tool_choice == "auto" else options.tool_choice),
        parallel_tool_calls=options.parallel_tool_calls,
    )


def _response_format(output: OutputFormat) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    described = given(name=output.name, description=output.description or None, strict=output.strict)
    return {"type": "json_schema", "json_schema": {**described, "schema": output.schema}}


class Chunks(EventReader):
    def __init__(self, reply: ReplyBuilder) -> None:
        super().__init__()
        self._reply = reply
        self._calls: dict[object, tuple[str, Call, int]] = {}
        self._begun = False

    def whole(self, body: Json) -> None:
        self.event(body[0] if isinstance(body, list) else body, "message")
        self.done()

    def done(self) -> None:
        if self._begun and self._reply.finish is None:
            self._reply.finish = "stop"

    def event(self, event: Json, field: str = "delta") -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._reply.usage = _usage(usage)
        if event.get("error") or event.get("object") == "error":
            raise ProviderError.of(event)
        if not (choices := event.get("choices")):
            return
        self._begun = True
        self._delta(choices[0].get(field) or {})
        if finish := (choices[0].get("finish_reason") or "").lower():
            if "malformed" in finish:
                raise Garbled
            if finish in _BROKEN_FINISHES:
                raise ProviderError.of(choices[0])
            self._reply.finish = _FINISHES.get(finish.partition(":")[0], "stop")

    def _delta(self, delta: Json) -> None:
        content = delta.get("content") or delta.get("refusal")
        if len(delta) > 1 or not content:
            if name := next(filter(delta.get, _THINKING_FIELDS), None):
                self._think(delta[name], name)
            elif details := delta.get("reasoning_details"):
                self._reply.think("".join(each.get("text") or each.get("summary") or "" for each in details))
                self._reply.thought(0).state.setdefault("field", "")
            self._keep(delta)
        if isinstance(content, list):
            for part in content:
                if thinking := part.get("thinking"):
                    pieces = [thinking] if isinstance(thinking, str) else [each.get("text", "") for each in thinking]
                    self._think("".join(pieces), "content")
                self._reply.say(part.get("text") or "")
        elif content:
            self._reply.say(content)
        for piece in delta.get("tool_calls") or ():
            self._call(piece)

    def _think(self, text: str, field: str) -> None:
        if field != "reasoning_content":
            self._reply.thought(0).state["field"] = field
        self._reply.think(text)

    def _keep(self, fields: Json, position: int | None = None) -> None:
        """Opaque fields of the message, or of the call at `position`."""
        for name, value in fields.items():
            if value and name not in _PLAIN and re.search(_OPAQUE, name):
                state = self._reply.thought(0).state
                kept = state.setdefault("message" if position is None else "calls", {})
                kept = kept if position is None else kept.setdefault(str(position), {})
                if isinstance(value, list):
                    for entry in value:
                        self._append(kept.setdefault(name, []), entry)
                else:
                    self._reply.reserve(len(to_json(value)))
                    kept.update(merged({name: kept.get(name)}, {name: value}))

    def _append(self, entries: list[Any], entry: Any) -> None:
        """A block of thinking is streamed as many entries, and goes back as the one that it is when not streamed."""
        last = entries[-1] if entries else None
        if (
            isinstance(last, dict)
            and not last.get("signature")
            and any(key in entry for key in _IN_PIECES)
            and all(last.get(key) == entry.get(key) for key in ("type", "index"))
        ):
            for key, value in entry.items():
                if value and (key in _IN_PIECES or value != last.get(key)):
                    self._reply.reserve(len(str(value)))
                    last[key] = (last.get(key) or "") + value if key in _IN_PIECES else value
        else:
            self._reply.reserve(len(to_json(entry)))
            entries.append(entry)

    def _call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else to_json(arguments)
        slot = piece.get("index")
        known_id, call, position = self._calls.get(slot, ("", None, 0))
        # Some servers number every call 0, or none at all; others repeat id and name in every piece.
        if call is None or (name and call.name and _begins_another(call, known_id, call_id, name, arguments)):
            position, call = len(self._reply.calls), self._reply.call(call_id, name)
            self._calls[slot] = call_id, call, position
        elif call.index is None:
            self._reply.reserve(len(call_id) + len(name))
            call.id = call.id or call_id
            call.name += "" if name == call.name else name
        self._keep(piece, position)
        if arguments:
            self._reply.argue(call, arguments)


def _begins_another(call: Call, known_id: str, call_id: str, name: str, arguments: str) -> bool:
    if call_id and known_id and call_id != known_id:
        return True
    if call.index is None or (name == call.name and not arguments.lstrip().startswith("{")):
        return False
    return is_json(str(call.arguments))


def _usage(usage: Json) -> Usage | None:
    prompt, completion = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    asked, written = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
    # Gemini and Grok bill their thinking, but count it only in the total.
    unlisted = max(0, tokens(usage, "total_tokens") - asked - written)
    cached = tokens(usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    counts = Usage(
        input_tokens=asked,
        output_tokens=written + unlisted,
        cache_read_tokens=tokens(prompt, "cached_tokens") or cached,
        cache_write_tokens=tokens(prompt, "cache_write_tokens"),
        reasoning_tokens=tokens(completion, "reasoning_tokens") or unlisted,
    )
    return counts if asked or written else None
