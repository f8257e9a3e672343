"""Amazon Bedrock: Converse for chat, and InvokeModel for embeddings.

botocore finds the endpoint and the credentials, and signs. The request then takes our own transport, which
has the deadlines that botocore's lacks.
"""

import base64
import json
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer, ParserError
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from context_mode.aws import Aws
from context_mode.config.models import ModelConfig
from context_mode.core.errors import ModelMisconfigured, OptionRefused
from context_mode.core.messages import File, Image, Message, Part, Reasoning, Text, ToolCall
from context_mode.core.prompt import Options, Prompt, Tool
from context_mode.core.replies import Finish, Usage
from context_mode.core.text import to_json
from context_mode.providers.failures import Garbled, ProviderError
from context_mode.providers.fitting import content_of, document_format, without_defaults
from context_mode.providers.provider import (
    Json,
    Provider,
    Reader,
    Request,
    configured_thinking,
    given,
    merged,
    output_cap,
    parse,
    streams,
    tokens,
)
from context_mode.providers.reply_builder import Call, ReplyBuilder
from context_mode.providers.transport import on_loopback
from context_mode.settings import Settings

_COHERE_TEXTS, _COHERE_CHARACTERS = 96, 2048
_CONVERSE_FIELDS = (
    "additionalModelRequestFields",
    "guardrailConfig",
    "inferenceConfig",
    "outputConfig",
    "performanceConfig",
    "projectIdentifier",
    "requestMetadata",
    "serviceTier",
)
_OWN_FIELDS = "additionalModelRequestFields"
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
    "refusal": "content_filter",
}


class Bedrock(Provider):
    def __init__(self, model: ModelConfig, settings: Settings, aws: Aws) -> None:
        self._aws = aws
        self._region = model.region or settings.region
        # A local stand-in calls for no search for real credentials.
        self._stand_in = bool(settings.emulator and model.base_url and on_loopback(model.base_url))
        try:
            self.url = model.base_url or _endpoint(aws, self._region)
        except (BotoCoreError, ValueError) as error:
            raise ModelMisconfigured("The service's AWS settings for the model are not usable.") from error

    @staticmethod
    def request(model: ModelConfig, prompt: Prompt) -> Request:
        sent = body(model, prompt)
        streamed = streams(model, tools="toolConfig" in sent)
        if not streamed and isinstance(guardrail := sent.get("guardrailConfig"), dict):
            sent["guardrailConfig"] = {key: value for key, value in guardrail.items() if key != "streamProcessingMode"}
        return Request(_path(model, "converse-stream" if streamed else "converse"), sent, streamed)

    @staticmethod
    def reader(model: ModelConfig, prompt: Prompt, reply: ReplyBuilder) -> Reader:
        single = prompt.options.parallel_tool_calls is False
        return Events(reply, answer_tool(model, prompt.options), single_call=single)

    @staticmethod
    def json_in_prompt(model: ModelConfig, prompt: Prompt) -> bool:
        """Claude cannot be made to call a tool while it thinks."""
        return model.json_output == "prompt" or bool(configured_thinking(model) and answer_tool(model, prompt.options))

    @staticmethod
    def calls_as_text(prompt: Prompt) -> bool:
        """Converse refuses tool blocks unless tools are on offer."""
        return not offered_tools(prompt.options)

    @staticmethod
    def embedding_requests(model: ModelConfig, texts: Sequence[str], *, query: bool) -> Iterator[Request]:
        bodies: list[Json]
        if "cohere" in model.name:
            kind = {"input_type": "search_query" if query else "search_document", "truncate": "END"}
            cut = [text[:_COHERE_CHARACTERS] if "-v3" in model.name else text for text in texts]
            bodies = [{"texts": cut[at : at + _COHERE_TEXTS], **kind} for at in range(0, len(cut), _COHERE_TEXTS)]
        elif "nova" in model.name:
            kind = {"embeddingPurpose": "TEXT_RETRIEVAL" if query else "GENERIC_INDEX"}
            each = [{**kind, "embeddingDimension": 1024, "text": {"truncationMode": "END", "value": t}} for t in texts]
            bodies = [{"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": params} for params in each]
        else:
            bodies = [{"inputText": text} for text in texts]
        return (Request(_path(model, "invoke"), merged(sent, model.extra_body)) for sent in bodies)

    @staticmethod
    def embeddings(answer: Json) -> tuple[list[list[float]], int]:
        found = [answer["embedding"]] if "embedding" in answer else answer["embeddings"]
        found = found["float"] if isinstance(found, dict) else found
        vectors = [each["embedding"] if isinstance(each, dict) else each for each in found]
        return vectors, tokens(answer, "inputTextTokenCount")

    def authorized(self, url: str, headers: Mapping[str, str], payload: bytes, key: str) -> Mapping[str, str]:
        if key or "Authorization" in headers:
            return super().authorized(url, headers, payload, key)
        request = AWSRequest("POST", url, headers, payload)
        try:
            credentials = Credentials("local", "local") if self._stand_in else self._aws.credentials()
            if credentials is None:
                raise NoCredentialsError
            SigV4Auth(credentials.get_frozen_credentials(), "bedrock", self._region).add_auth(request)
        except (BotoCoreError, ClientError) as error:
            raise ModelMisconfigured("The service has no AWS credentials with which to call the model.") from error
        return dict(request.headers.items())


PROVIDER = Bedrock


def _endpoint(aws: Aws, region: str) -> str:
    """A client knows of partitions, FIPS and the environment's overrides. This one never calls."""
    client = aws.create("bedrock-runtime", region_name=region, aws_access_key_id="-", aws_secret_access_key="-")
    return str(client.meta.endpoint_url)


def _path(model: ModelConfig, action: str) -> str:
    return f"/model/{quote(model.name, safe='')}/{action}"


def body(model: ModelConfig, prompt: Prompt) -> Json:
    """The JSON as it is sent. The model's name goes in the URL."""
    blocks = _Blocks(model, guarded=_guarded(model, prompt))
    messages: list[Json] = []
    places = []
    for message in prompt.messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += blocks.of(message)
        places.append(len(messages) - 1)
    system: list[Json] = [{"text": prompt.system}] if prompt.system.strip() else []
    if model.cache_points:
        _mark_for_cache([system], model)
        for index in prompt.cache_after:
            _mark_for_cache([message["content"] for message in messages[: places[index] + 1]], model)
    return {**given(system=system or None), "messages": messages, **_fields(model, prompt)}


@dataclass
class _Blocks:
    model: ModelConfig
    guarded: set[int]
    names: set[str] = field(default_factory=set)

    def of(self, message: Message) -> list[Json]:
        if message.role == "tool":
            attached = [self._attachment(part) for part in message.parts if isinstance(part, Image | File)]
            return [{"toolResult": {"toolUseId": message.call_id, "content": [{"text": message.text}, *attached]}}]
        blocks = [block for part in message.parts for block in self._part(part, message.role)]
        # A document must come with text.
        lone = any("document" in block for block in blocks) and not any("text" in block for block in blocks)
        return [{"text": "(attached)"}, *blocks] if lone else blocks

    def _part(self, part: Part, role: str) -> Iterator[Json]:
        guarded = role == "user" and id(part) in self.guarded
        if isinstance(part, Text):
            yield {"guardContent": {"text": {"text": part.text}}} if guarded else {"text": part.text}
        elif isinstance(part, Image | File):
            block = self._attachment(part)
            yield (
                {"guardContent": block}
                if guarded and block.get("image", {}).get("format") in ("png", "jpeg")
                else block
            )
        elif isinstance(part, ToolCall):
            yield {"toolUse": {"toolUseId": part.id, "name": part.name, "input": json.loads(part.arguments)}}
        # A model that doesn't sign its reasoning has no need of it back, and some refuse it.
        elif isinstance(part, Reasoning) and (part.signed or self.model.replay_reasoning == "always"):
            thought = {"reasoningText": given(text=part.text, signature=part.signature or None)}
            yield {"reasoningContent": {"redactedContent": part.redacted} if part.redacted else thought}

    def _attachment(self, part: Image | File) -> Json:
        if isinstance(part, Image):
            kind, _, content = part.url.removeprefix("data:image/").partition(";base64,")
            return {"image": {"format": kind, "source": {"bytes": content}}}
        # Names must differ, and hold only letters, digits, single spaces, hyphens and brackets.
        name = re.sub(r"[^A-Za-z0-9()-]+", " ", part.name[:100]).strip() or "document"
        if name in self.names:
            name += f" [{len(self.names) + 1}]"
        self.names.add(name)
        source = {"bytes": base64.b64encode(content_of(part)).decode()}
        return {"document": {"format": document_format(part), "name": name, "source": source}}


def _guarded(model: ModelConfig, prompt: Prompt) -> set[int]:
    """The parts that a guardrail should read: the new input. With no mark at all it would read every message, so
    a request that brings no text, as in a tool loop, marks the user's last words again."""
    if "guardrailConfig" not in model.extra_body or not model.guard_new_input:
        return set()
    new = set(map(id, prompt.new))
    texts = [id(p) for message in prompt.messages if message.role == "user" for p in message.parts if type(p) is Text]
    return new if new.intersection(texts) else {*new, *texts[-1:]}


def _mark_for_cache(contents: list[list[Json]], model: ModelConfig) -> None:
    """Put a cache point at the last place in these messages where the model takes one."""
    takes = {"text"} if model.cache_after_text_only else {"text", "image", "toolUse", "toolResult", "guardContent"}
    for content in reversed(contents):
        kinds = [next(iter(block)) for block in content]
        if "cachePoint" in kinds:
            return
        places = [at for at, kind in enumerate(kinds, 1) if kind in takes]
        if places and takes.issuperset(kind for kind in kinds if kind.startswith("tool")):
            content.insert(places[-1], {"cachePoint": {"type": "default"}})
            return


def answer_tool(model: ModelConfig, options: Options) -> str | None:
    """The name of the tool whose input stands for the reply's JSON text, where one is needed."""
    if options.output is None or options.tool_choice == "required" or _native_output(model, options):
        return None
    name = "final_answer"
    while any(tool.name == name for tool in options.tools):
        name += "_"
    return name


def offered_tools(options: Options) -> tuple[Tool, ...]:
    """Converse has no `none` choice, so there the caller's tools are left out."""
    return () if options.tool_choice == "none" else options.tools


def _configured(model: ModelConfig) -> Json:
    extras = model.extra_body.items()
    return merged(
        *({name: value} if name in _CONVERSE_FIELDS else {_OWN_FIELDS: {name: value}} for name, value in extras)
    )


def _fields(model: ModelConfig, prompt: Prompt) -> Json:
    """All of the request but `system` and `messages`."""
    options = prompt.options
    if options.temperature is not None and options.temperature > 1:
        raise OptionRefused("This model takes a `temperature` of at most 1.", param="temperature")
    if not all(stop.strip() for stop in options.stop):
        raise OptionRefused("This model takes no `stop` sequence that is only white space.", param="stop")
    extras = without_defaults(options).extras.items()
    fields = merged(_configured(model), *(_extra(model, name, value) for name, value in extras))
    inference = given(temperature=options.temperature, topP=options.top_p, stopSequences=list(options.stop) or None)
    # At its highest effort Nova takes no cap.
    reasoning = fields.get(_OWN_FIELDS, {}).get("reasoningConfig")
    if options.max_tokens or not (isinstance(reasoning, dict) and reasoning.get("maxReasoningEffort") == "high"):
        inference |= given(maxTokens=output_cap(model, prompt))
    return merged(
        fields, given(inferenceConfig=inference or None), _tool_config(model, options), _output_config(model, options)
    )


def _extra(model: ModelConfig, name: str, value: Any) -> Json:
    where = model.effort_field
    if name == "reasoning_effort":
        if value == "none" and where == "outputConfig":
            return {_OWN_FIELDS: {"thinking": {"type": "disabled"}}}
        if where == "reasoningConfig" and value in ("none", "low", "medium", "high"):
            wanted = {"type": "disabled"} if value == "none" else {"type": "enabled", "maxReasoningEffort": value}
            return {_OWN_FIELDS: {where: wanted}}
        if where == "outputConfig" and value != "minimal":
            return {where: {"effort": value}}
        if where not in ("", "reasoningConfig", "outputConfig"):
            return {_OWN_FIELDS: {where: {"effort": value} if where == "reasoning" else value}}
    raise OptionRefused(f"This model cannot honour `{name}`. Leave it out.", param=name)


def _native_output(model: ModelConfig, options: Options) -> bool:
    # The native form takes only the closed schemas that `strict` promises.
    output = options.output
    return bool(output and output.schema and output.strict and model.json_output == "native")


def _output_config(model: ModelConfig, options: Options) -> Json:
    if options.output is None or not _native_output(model, options):
        return {}
    output = options.output
    schema = given(schema=to_json(output.schema), name=output.name, description=output.description or None)
    return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}}


def _tool_config(model: ModelConfig, options: Options) -> Json:
    enforces = model.json_output == "native"
    specs = [
        _spec(tool.name, tool.description, tool.parameters, "tools", strict=enforces and bool(tool.strict))
        for tool in offered_tools(options)
    ]
    choice: Json | None = None
    if options.tool_choice == "required":
        choice = {"tool": {"name": options.forced_tool}} if options.forced_tool else {"any": {}}
    elif options.output and (answer := answer_tool(model, options)):
        choice = {"any": {}} if specs else {"tool": {"name": answer}}
        description = f"Give your answer to the user as this tool's input. {options.output.description}"
        schema = options.output.schema or {"type": "object"}
        specs.append(_spec(answer, description, schema, "response_format", strict=False))
    return {"toolConfig": given(tools=specs, toolChoice=choice)} if specs else {}


def _spec(name: str, description: str, schema: Mapping[str, Any] | None, param: str, *, strict: bool) -> Any:
    schema = {"type": "object", **(schema or {"properties": {}})}
    if schema["type"] != "object":
        raise OptionRefused(f"This model needs a schema in `{param}` to have the type object.", param=param)
    described = given(name=name, description=description.strip() or None, strict=strict or None)
    return {"toolSpec": {**described, "inputSchema": {"json": schema}}}


class Events:
    def __init__(self, reply: ReplyBuilder, answer_tool: str | None, *, single_call: bool) -> None:
        self._reply = reply
        self._messages: Any = EventStreamBuffer()
        self._single_call = single_call
        self._calls: dict[int, Call] = {}
        self._answer_tool = answer_tool
        self._answer_block: int | None = None
        self._asides: list[str] = []
        """Text beside the answer tool, which would spoil the JSON."""

    def feed(self, data: bytes) -> bool:
        heard = False
        self._messages.add_data(data)
        try:
            for message in self._messages:
                self._event(message.headers, message.payload)
                heard = True
        except (ParserError, struct.error) as error:
            raise ValueError("a message is corrupt") from error
        return heard

    def whole(self, body: Json) -> None:
        if "output" not in body:
            raise ProviderError.of(body)
        for block, content in enumerate(body["output"]["message"]["content"]):
            if use := content.get("toolUse"):
                self._start(block, use)
                content = {"toolUse": {"input": to_json(use.get("input") or {})}}
            elif thought := content.get("reasoningContent", {}).get("reasoningText"):
                content = {"reasoningContent": thought}
            elif cited := content.get("citationsContent"):
                content = {"text": "".join(part["text"] for part in cited["content"])}
            self._delta(block, content)
        self._stop(body["stopReason"])
        self._metadata(body)

    def _event(self, headers: Json, payload: bytes) -> None:
        if headers[":message-type"] == "error":
            raise ProviderError.of(headers.get(":error-message", ""), code=headers[":error-code"])
        event, kind = parse(payload.decode("utf-8", "replace").lstrip())[0], headers.get(":event-type")
        if kind == "contentBlockDelta":
            self._delta(event["contentBlockIndex"], event["delta"])
        elif kind == "contentBlockStart" and (use := event["start"].get("toolUse")):
            self._start(event["contentBlockIndex"], use)
        elif kind == "messageStop":
            self._stop(event["stopReason"])
        elif kind == "metadata":
            self._metadata(event)
        elif kind is None:
            raise ProviderError.of(event, code=headers[":exception-type"])

    def _start(self, block: int, use: Json) -> None:
        if use["name"] == self._answer_tool:
            self._answer_block = block if self._answer_block is None else self._answer_block
        # Converse has no switch for parallel calls, so calls after the first are left unmade.
        elif use.get("type") != "server_tool_use" and not (self._single_call and self._calls):
            self._calls[block] = self._reply.call(str(use.get("toolUseId") or ""), str(use["name"]))

    def _delta(self, block: int, delta: Json) -> None:
        if text := delta.get("text"):
            if self._answer_tool:
                self._reply.reserve(len(text))
                self._asides.append(text)
            else:
                self._reply.say(text)
        elif use := delta.get("toolUse"):
            if block == self._answer_block:
                self._reply.say(use["input"])
            elif block in self._calls:
                self._reply.argue(self._calls[block], use["input"])
        elif reasoning := delta.get("reasoningContent"):
            self._reply.think(reasoning.get("text") or "", block)
            signature, redacted = reasoning.get("signature") or "", reasoning.get("redactedContent") or ""
            self._reply.reserve(len(signature) + len(redacted))
            thought = self._reply.thought(block)
            thought.signature += signature
            thought.redacted += base64.b64decode(redacted)

    def _stop(self, reason: str) -> None:
        finish = _FINISHES.get(reason, "stop")
        if reason.startswith("malformed"):
            raise Garbled
        # Once there is an answer, a full context window has only cut it short.
        if reason == "model_context_window_exceeded" and self._reply.empty:
            raise ProviderError(400, reason)
        if self._answer_tool and not self._calls and not self._reply.said:
            if finish == "stop" and self._answer_block is None:
                raise Garbled
            self._reply.say("{}" if finish == "stop" else "".join(self._asides))
        self._reply.finish = finish
        self._reply.blocked = reason == "guardrail_intervened"

    def _metadata(self, event: Json) -> None:
        usage = event.get("usage") or {}
        read, written = tokens(usage, "cacheReadInputTokens"), tokens(usage, "cacheWriteInputTokens")
        asked, said = tokens(usage, "inputTokens") + read + written, tokens(usage, "outputTokens")
        self._reply.usage = Usage(asked, said, read, written) if usage else None
        # A guardrail that stops the input answers in the model's place, so the model has written nothing.
        if said and self._reply.blocked:
            assessed = (event.get("trace") or {}).get("guardrail", {}).get("inputAssessment")
            self._reply.blocked = '"BLOCKED"' in to_json(assessed)
