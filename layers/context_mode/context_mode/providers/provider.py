"""What differs between wire formats, and what their translators share.

A provider is a module of this package with a subclass of `Provider` named `PROVIDER`, and a line in
`config.models.PROVIDERS`. It is imported when a model first needs it.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from context_mode.aws import Aws
from context_mode.config.models import ModelConfig
from context_mode.core.errors import ModelMisconfigured
from context_mode.core.prompt import Prompt
from context_mode.core.text import to_json, well_formed
from context_mode.providers.failures import ProviderError
from context_mode.providers.reply_builder import ReplyBuilder
from context_mode.settings import Settings

Json = dict[str, Any]

parse = json.JSONDecoder().raw_decode
"""The value that a text begins with, and where it ends. Cheaper than `json.loads`, chunk for chunk."""
_LONGEST_SPLIT_EVENT = 65_536


class Request(NamedTuple):
    path: str
    """Below the provider's address."""
    body: Json
    streamed: bool = False

    @property
    def payload(self) -> bytes:
        """The body's JSON, without the lone surrogates that providers refuse."""
        text = to_json(self.body)
        try:
            return text.encode()
        except UnicodeEncodeError:
            return well_formed(text).encode()


class Reader(Protocol):
    """Tells a `ReplyBuilder` what an answer says.

    Raises `ProviderError` for an error in it, and what Python raises for a value of the wrong shape.
    """

    def feed(self, data: bytes) -> bool:
        """Take a stream's next bytes, or b"" at its end. Returns whether they completed an event."""

    def whole(self, body: Json) -> None:
        """Take an answer that was not streamed."""


class Provider(ABC):
    def __init__(self, model: ModelConfig, settings: Settings, aws: Aws) -> None:
        self.url = model.base_url or ""

    @staticmethod
    @abstractmethod
    def request(model: ModelConfig, prompt: Prompt) -> Request:
        """`prompt` is already fitted to `model`. Raises `OptionRefused` for what the format cannot say."""

    @staticmethod
    @abstractmethod
    def reader(model: ModelConfig, prompt: Prompt, reply: ReplyBuilder) -> Reader: ...

    @staticmethod
    def json_in_prompt(model: ModelConfig, prompt: Prompt) -> bool:
        """Whether JSON output can be asked for only in words."""
        return model.json_output == "prompt"

    @staticmethod
    def calls_as_text(prompt: Prompt) -> bool:
        """Whether earlier tool calls and their results can be told only in words."""
        return False

    @staticmethod
    @abstractmethod
    def embedding_requests(model: ModelConfig, texts: Sequence[str], *, query: bool) -> Iterator[Request]: ...

    @staticmethod
    @abstractmethod
    def embeddings(answer: Json) -> tuple[list[list[float]], int]:
        """The vectors in the order of their texts, and the tokens counted, or 0."""

    def authorized(self, url: str, headers: Mapping[str, str], payload: bytes, key: str) -> Mapping[str, str]:
        """The headers, with those that say who calls."""
        own = any(name.lower() == "authorization" for name in headers)
        return {**headers, "Authorization": f"Bearer {key}"} if key and not own else headers


def provider_of(model: ModelConfig) -> type[Provider]:
    if model.provider == "local":
        raise ModelMisconfigured("The provider `local` exists only under `context-mode serve`.")
    found: type[Provider] = import_module(f"{__package__}.{model.provider.replace('-', '_')}").PROVIDER
    return found


def streams(model: ModelConfig, *, tools: bool) -> bool:
    return model.streams == "always" or (model.streams == "without_tools" and not tools)


def output_cap(model: ModelConfig, prompt: Prompt) -> int | None:
    """The caller's limit as it stands, or else ours, as far as the model takes one."""
    if prompt.options.max_tokens:
        return prompt.max_tokens
    # Claude counts its thinking against the cap, and refuses a cap that the thinking alone could fill.
    budget = configured_thinking(model).get("budget_tokens")
    cap = prompt.max_tokens + (budget if isinstance(budget, int) and budget >= prompt.max_tokens else 0)
    return min(cap, model.max_output_tokens or cap) if model.default_cap else None


def configured_thinking(model: ModelConfig) -> Json:
    """Claude's `thinking` field, if the config turns it on."""
    own = model.extra_body.get("additionalModelRequestFields")
    thinking = merged(model.extra_body, own if isinstance(own, dict) else {}).get("thinking")
    return thinking if isinstance(thinking, dict) and thinking.get("type") != "disabled" else {}


def given(**fields: Any) -> Json:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def merged(*layers: Mapping[str, Any]) -> Json:
    """Later layers win. Objects of one name are joined, one level deep."""
    whole: Json = {}
    for layer in layers:
        for name, value in layer.items():
            both = isinstance(whole.get(name), dict) and isinstance(value, dict)
            whole[name] = {**whole[name], **value} if both else value
    return whole


def tokens(usage: Mapping[str, Any], *names: str) -> int:
    """The first of these counts that is given, or 0."""
    count = int(next(filter(None, map(usage.get, names)), 0))
    if not 0 <= count < 2**31:
        raise ValueError("a count of tokens is out of range")
    return count


class EventReader(ABC):
    """Server-sent events that hold JSON, read as loosely as real servers write them."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._unparsed = ""
        self._failing = False

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def done(self) -> None:
        """The server has said `[DONE]`."""

    def feed(self, data: bytes) -> bool:
        lines = (data or b"\n").splitlines(keepends=True)
        rest = None if lines[-1].endswith((b"\n", b"\r")) else lines.pop()
        if self._partial and lines:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        heard = False
        for line in lines:
            if len(line) > 2:
                field, _, value = line.decode("utf-8", "replace").partition(":")
                if field in ("data", "\ufeffdata") and (value := value.strip()):
                    heard |= self._data(self._unparsed + value)
                elif field == "event":
                    self._failing = value.strip() == "error"
                elif field == "error":
                    raise ProviderError.of(value)
        if not data and self._unparsed:
            raise ValueError("an event is not JSON")
        return heard

    def _data(self, text: str) -> bool:
        if self._failing:
            raise ProviderError.of(text)
        if text == "[DONE]":
            self.done()
            return True
        try:
            event, end = parse(text)
        except json.JSONDecodeError as error:
            # An event may span several data lines. Anything else that doesn't parse would be lost text.
            if error.pos < len(text) or len(text) > _LONGEST_SPLIT_EVENT:
                raise
            self._unparsed = text
            return False
        if end < len(text):
            raise ValueError("an event holds more than one value")
        self._unparsed = ""
        self.event(event)
        return True
