"""Calls to one model, in any wire format, with the API key that its config points to."""

import json
import math
import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from botocore.exceptions import BotoCoreError, ClientError

from context_mode.aws import Aws
from context_mode.config.models import ModelConfig, is_reference
from context_mode.core.errors import ModelMisconfigured, ModelTimeout, ModelUnavailable, StoreUnavailable
from context_mode.core.replies import Delta, Reply, Usage
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.providers.concessions import Lessons
from context_mode.providers.failures import KeyRefused, ProviderError
from context_mode.providers.fitting import Fitted
from context_mode.providers.provider import Reader, Request, provider_of
from context_mode.providers.reply_builder import ReplyBuilder, ReplyFull
from context_mode.providers.transport import Endpoint, Response, Stopped, broke_off
from context_mode.settings import Settings

MAX_RESPONSE_BYTES = 64 * 2**20
"""Of an answer on the wire, where a token can take 300."""

_UNSTREAMED_PATIENCE = 5
"""A model that doesn't stream is silent until it has finished, so it gets this many times `timeout_seconds`."""
_LINGER_SECONDS = 2.0
"""How long usage, or the text of an error, is waited for."""
_CLOSING_SECONDS = 0.25
"""How long the end of the body is waited for, which only saves the connection."""
_MAX_ERROR_BYTES = 65_536
_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
KEY_KEPT_SECONDS = 300.0


class ProviderKeys:
    """No error names a key or where it is kept."""

    def __init__(self, settings: Settings, aws: Aws) -> None:
        self._settings = settings
        self._aws = aws
        self._kept: dict[str, tuple[str, float]] = {}

    def get(self, reference: str, *, fresh: bool = False) -> str:
        """While its store is down, the last key read."""
        key, until = self._kept.get(reference, ("", 0.0))
        if fresh or time.time() >= until:
            try:
                key = _usable(self._read(reference))
            except StoreUnavailable:
                if not key:
                    raise
            self._kept[reference] = key, time.time() + KEY_KEPT_SECONDS
        return key

    def _read(self, reference: str) -> str:
        source, _, name = reference.partition(":")
        if source == "env":
            return self._settings.environ.get(name, "")
        try:
            client = self._aws.client(source)
            if source == "ssm":
                return str(client.get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"])
            return str(client.get_secret_value(SecretId=name).get("SecretString", ""))
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and _is_final(error):
                raise ModelMisconfigured("The model's API key does not exist or may not be read.") from error
            raise StoreUnavailable("The model's API key cannot be read just now. Try again.") from error


class ModelClient:
    """Raises `ProviderError` for what the provider says, and a `ServiceError` when it says nothing of use."""

    def __init__(self, model: ModelConfig, settings: Settings, aws: Aws, keys: ProviderKeys) -> None:
        self.model = model
        self.lessons = Lessons()
        self._keys = keys
        self._provider = provider_of(model)(model, settings, aws)
        self._endpoint = Endpoint(self._provider.url, settings.environ)

    def call(
        self, offer: Fitted, deadline: float, trace: Trace, control: Control
    ) -> Generator[Delta | Reply, None, None]:
        """Deltas, and then the reply."""
        reply = ReplyBuilder(self.model.name, offer.prompt, json_only=offer.json_in_prompt)
        silence = self.model.timeout_seconds * (1 if offer.request.streamed else _UNSTREAMED_PATIENCE)
        trace.count("ModelCalls")
        try:
            with self._post(offer.request, silence, deadline, trace, control.stop) as response:
                yield from _read(response, self._provider.reader(offer.model, offer.prompt, reply), reply)
        except Stopped:
            reply.finish = reply.finish or "cancelled"
        finally:
            if reply.finish or reply.usage or not reply.empty:
                control.spent.append(reply.spent())
        whole = reply.close()
        yield from reply.deltas
        yield whole

    def embedding_requests(self, texts: Sequence[str], most: int | None, *, query: bool) -> list[Request]:
        """With at most `most` texts in each, or as many as the provider usually takes."""
        batches = [texts[start : start + most] for start in range(0, len(texts), most)] if most else [texts]
        return [each for batch in batches for each in self._provider.embedding_requests(self.model, batch, query=query)]

    def embed(self, request: Request, deadline: float, trace: Trace, control: Control) -> list[list[float]]:
        with self._post(request, self.model.timeout_seconds, deadline, trace, control.stop) as response:
            try:
                vectors, tokens = self._provider.embeddings(json.loads(response.whole(MAX_RESPONSE_BYTES)))
                if not all(vector and all(map(math.isfinite, vector)) for vector in vectors):
                    raise ValueError("a vector is empty or not finite")
            except _WRONG_SHAPE as error:
                raise _unreadable() from error
        control.spent.append(Usage(tokens or len(request.payload) // 4))
        return vectors

    @contextmanager
    def _post(
        self, request: Request, silence: float, deadline: float, trace: Trace, stop: threading.Event
    ) -> Iterator[Response]:
        """A 200 answer. Refused secrets are read again, and tried if they have changed."""
        url, payload, secrets = self._provider.url + request.path, request.payload, self._secrets()
        try:
            for rotated in (False, True):
                extra = {n: secrets[v] if is_reference(v) else v for n, v in self.model.extra_headers.items()}
                ours = {"Content-Type": "application/json", "User-Agent": "context-mode"}
                headers = {name.title(): value for name, value in chain(ours.items(), extra.items())}
                signed = self._provider.authorized(url, headers, payload, secrets.get(self.model.api_key or "", ""))
                trace.note(model_status=0)
                with self._endpoint.post(
                    url, signed, payload, silence=silence, deadline=deadline, stop=stop
                ) as response:
                    trace.note(model_status=response.status)
                    if response.status == 200:
                        if _content_type(response) == "text/html":
                            raise ModelMisconfigured("The model's address answers with a web page, not with an API.")
                        yield response
                        return
                    error = _error(response)
                stale = not rotated and isinstance(error.translated(), KeyRefused)
                if not stale or (renewed := self._secrets(fresh=True)) == secrets:
                    raise error
                secrets = renewed
        except ProviderError as error:
            told = error.without(secrets.values())
            if re.fullmatch(r"\w{1,64}", told.code):
                trace.note(model_error=told.code)
            raise told from None

    def _secrets(self, *, fresh: bool = False) -> dict[str, str]:
        secrets = {each: self._keys.get(each, fresh=fresh) for each in self.model.references.values()}
        if " " in secrets.get(self.model.api_key or "", ""):
            raise ModelMisconfigured("The model's API key holds a space.")
        return secrets


def _read(response: Response, reader: Reader, reply: ReplyBuilder) -> Iterator[Delta]:
    """Ends with the reply's finish set. A server may ignore `stream`, answer 200 with an error, or mislabel either."""
    deltas = reply.deltas
    try:
        data = response.read()
        while data.isspace():  # Keep-alives.
            data = response.read()
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            reader.whole(json.loads(data + response.whole(MAX_RESPONSE_BYTES)))
        while not response.ended:
            if reader.feed(data or response.read()):
                response.heard()
            yield from deltas
            deltas.clear()
            data = b""
            if reply.finish is not None:
                response.hurry(_CLOSING_SECONDS if reply.usage else _LINGER_SECONDS)
            if response.size > MAX_RESPONSE_BYTES:
                raise ValueError("the answer does not end") if reply.empty else ReplyFull
    except ReplyFull:
        reply.finish, reply.usage = "length", None
    except (ModelTimeout, ModelUnavailable, *_WRONG_SHAPE) as error:
        # After the finish only usage can be missing, and a whole reply is worth more than that.
        if reply.finish is None:
            if isinstance(error, _WRONG_SHAPE):
                raise _unreadable() from error
            raise
    if reply.finish is None:
        raise broke_off()


def _unreadable() -> ModelUnavailable:
    return ModelUnavailable("The model's reply could not be read. Try again.")


def _content_type(response: Response) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


def _error(response: Response) -> ProviderError:
    response.hurry(_LINGER_SECONDS)
    body = b""
    with suppress(ModelTimeout, ModelUnavailable):
        body = response.whole(_MAX_ERROR_BYTES)
    code = response.headers.get("x-amzn-errortype", "").partition(":")[0]
    error = ProviderError.of(body.decode("utf-8-sig", "replace"), response.status, code)
    error.retry_after = response.headers.get("retry-after", "")
    return error


def _is_final(error: ClientError) -> bool:
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    return status < 500 and status != 429 and "Throttl" not in error.response["Error"].get("Code", "")


def _usable(stored: str) -> str:
    key = stored.removeprefix("\ufeff").strip()
    if key.startswith("{"):
        # The Secrets Manager console stores even a single value as a JSON object.
        try:
            [key] = [value.strip() for value in json.loads(key).values()]
        except (ValueError, AttributeError):
            raise ModelMisconfigured("The model's API key is JSON, but not with one text value.") from None
    if not key:
        raise ModelMisconfigured("The model's API key is empty or not set.")
    if not re.fullmatch(r"[ -~]+", key):
        raise ModelMisconfigured("The model's API key holds a line break or a non-ASCII character.")
    return key
