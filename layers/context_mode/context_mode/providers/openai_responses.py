"""OpenAI's Responses API, with nothing stored there: each reasoning item is kept here, encrypted, and sent back."""

import json
from collections.abc import Iterator
from typing import Any

from context_mode.config.models import ModelConfig
from context_mode.core.errors import OptionRefused
from context_mode.core.messages import File, Image, Message, Reasoning, Text
from context_mode.core.prompt import Options, Prompt
from context_mode.core.replies import Usage
from context_mode.core.text import to_json
from context_mode.providers.failures import ProviderError
from context_mode.providers.fitting import without_defaults
from context_mode.providers.openai import OpenAi
from context_mode.providers.provider import (
    EventReader,
    Json,
    Reader,
    Request,
    given,
    merged,
    output_cap,
    streams,
    tokens,
)
from context_mode.providers.reply_builder import Call, ReplyBuilder

_LEAST_CAP = 16


class OpenAiResponses(OpenAi):
    @staticmethod
    def request(model: ModelConfig, prompt: Prompt) -> Request:
        options, cap = prompt.options, output_cap(model, prompt)
        streamed = streams(model, tools=bool(options.tools))
        system = prompt.system if prompt.system.strip() else None
        items = [item for message in prompt.messages for item in _items(message)]
        # JSON mode demands the word "JSON" in the input, and doesn't look in the instructions.
        if system and options.output and options.output.schema is None:
            system, items = None, [{"role": "system", "content": system}, *items]
        body = merged(
            given(include=None if model.replay_reasoning == "never" else ["reasoning.encrypted_content"]),
            model.extra_body,
            given(temperature=options.temperature, top_p=options.top_p, max_output_tokens=cap),
            *_options(options),
            given(model=model.name, instructions=system, input=items),
            {"store": False, "stream": streamed},
        )
        return Request("/responses", body, streamed)

    @staticmethod
    def reader(model: ModelConfig, prompt: Prompt, reply: ReplyBuilder) -> Reader:
        return _Events(reply, json_only=prompt.options.output is not None)


PROVIDER = OpenAiResponses


def _options(options: Options) -> Iterator[Json]:
    if options.max_tokens and options.max_tokens < _LEAST_CAP:
        raise OptionRefused(f"This model takes a `max_tokens` of at least {_LEAST_CAP}.", param="max_tokens")
    for name, value in {**without_defaults(options).extras, **given(stop=options.stop or None)}.items():
        if name == "reasoning_effort":
            yield {"reasoning": {"effort": value}}
        elif name == "verbosity":
            yield {"text": {"verbosity": value}}
        else:
            raise OptionRefused(f"This model cannot honour `{name}`. Leave it out.", param=name)
    if output := options.output:
        schema = given(name=output.name, description=output.description or None, strict=bool(output.strict))
        wanted = {"type": "json_schema", **schema, "schema": output.schema}
        yield {"text": {"format": {"type": "json_object"} if output.schema is None else wanted}}
    if options.tools:
        forced = options.forced_tool and {"type": "function", "name": options.forced_tool}
        # Left unsaid, `strict` is true here, and makes every optional argument required.
        tools = [
            {"type": "function", "name": tool.name, "parameters": tool.parameters, "strict": bool(tool.strict)}
            | given(description=tool.description or None)
            for tool in options.tools
        ]
        yield given(
            tools=tools,
            tool_choice=forced or (None if options.tool_choice == "auto" else options.tool_choice),
            parallel_tool_calls=options.parallel_tool_calls,
        )


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}
        return
    said: Json = {"role": message.role, "content": _content(message)}
    for part in message.parts:
        if isinstance(part, Reasoning):
            state = json.loads(part.state or "{}")
            said |= given(phase=state.get("phase"))
            # A reasoning item is refused unless what it led to follows it.
            if "item" in state and (said["content"] or message.calls):
                yield state["item"]
    if said["content"]:
        yield said
    for call in message.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _content(message: Message) -> Any:
    if not any(isinstance(part, Image | File) for part in message.parts):
        return message.text
    content: list[Json] = []
    for part in message.parts:
        if isinstance(part, Text):
            content.append({"type": "input_text", "text": part.text})
        elif isinstance(part, Image):
            content.append({"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"})
        elif isinstance(part, File):
            content.append({"type": "input_file", "filename": part.name, "file_data": part.url})
    return content


class _Events(EventReader):
    """An item is told by its deltas. If it had none, it is told when it is done, or else by the last event."""

    def __init__(self, reply: ReplyBuilder, *, json_only: bool) -> None:
        super().__init__()
        self._json_only = json_only
        self._commentary: set[int] = set()
        self._reply = reply
        self._calls: dict[int, Call] = {}
        self._told: set[int] = set()
        self._done: set[int] = set()
        self._speaking: int | None = None

    def done(self) -> None:
        """Only the response's own last event ends it."""

    def event(self, event: Json) -> None:
        kind, index = (
            event.get("type", "error" if event else "").removeprefix("response."),
            event.get("output_index", 0),
        )
        if kind in ("output_text.delta", "refusal.delta"):
            self._say(index, event["delta"])
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta"):
            self._reply.think(event["delta"], index)
        elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
            self._reply.think("\n\n", index)
        elif kind == "function_call_arguments.delta":
            self._reply.argue(self._calls[index], event["delta"])
        elif kind == "output_item.added" and event["item"]["type"] == "function_call":
            self._call(index, event["item"])
        elif kind == "output_item.added" and event["item"].get("phase") == "commentary":
            self._commentary.add(index)
        elif kind == "output_item.done":
            self._item(index, event["item"])
        elif kind in ("completed", "incomplete", "failed"):
            self.whole({"status": kind, **event["response"]})
        elif kind == "error":
            raise ProviderError.of(event)
        if kind.endswith(".delta") and event["delta"]:
            self._told.add(index)

    def whole(self, body: Json) -> None:
        if (usage := body.get("usage")) and (asked := tokens(usage, "input_tokens")):
            read, written = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
            cached = tokens(read, "cached_tokens"), tokens(read, "cache_write_tokens")
            self._reply.usage = Usage(
                asked, tokens(usage, "output_tokens"), *cached, tokens(written, "reasoning_tokens")
            )
        if body.get("error") or body["status"] not in ("completed", "incomplete"):
            raise ProviderError.of(body.get("error"))
        for index, item in enumerate(() if self._done else body.get("output") or ()):
            self._item(index, item)
        if body["status"] == "incomplete":
            filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
            self._reply.finish = "content_filter" if filtered else "length"
        else:
            self._reply.finish = "stop"

    def _item(self, index: int, item: Json) -> None:
        untold, content = index not in self._told, item.get("content") or []
        self._done.add(index)
        if item["type"] == "function_call":
            self._reply.argue(self._call(index, item), item["arguments"] if untold else "")
        elif item["type"] == "message":
            if item.get("phase") == "commentary":
                self._commentary.add(index)
            if untold:
                self._say(index, "".join(part.get("text") or part.get("refusal") or "" for part in content))
            # The messages go back as one, under the phase of the last.
            if self._commentary and item.get("phase"):
                self._reply.thought(index).state["phase"] = item["phase"]
        elif item["type"] == "reasoning":
            if untold and (parts := content or item.get("summary")):
                self._reply.think("\n\n".join(part["text"] for part in parts), index)
            # With neither, the item is only an id, which a server that stores nothing does not know.
            if item.get("encrypted_content") or content:
                self._reply.reserve(len(to_json(item)))
                self._reply.thought(index).state["item"] = {k: v for k, v in item.items() if k != "status"}

    def _say(self, index: int, text: str) -> None:
        if self._json_only and index in self._commentary:
            self._reply.think(text, index)
        elif text:
            self._reply.say(text if self._speaking in (None, index) else "\n\n" + text)
            self._speaking = index

    def _call(self, index: int, item: Json) -> Call:
        if index not in self._calls:
            self._calls[index] = self._reply.call(str(item.get("call_id") or ""), str(item["name"]))
        return self._calls[index]
