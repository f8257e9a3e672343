"""Attachments, guardrails, replies to go on from, headers and embeddings."""

import base64
import json
from dataclasses import replace

import botocore.session
import pytest
from botocore.validate import validate_parameters

from context_mode.config.fields import ConfigError
from context_mode.config.sources import parse_config
from context_mode.core.errors import ModelTimeout, ModelUnavailable, OptionRefused
from context_mode.core.messages import File, Image, Message, Text, ToolCall
from context_mode.observe import Trace
from context_mode.providers import Control, gateway
from context_mode_devkit.scripted import Raw, Stall, bedrock_wire
from tests.providers.rig import JPEG, WEATHER, prompt, raw_json, stop_event, text_event

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
CONTENT = base64.b64encode(b"%PDF-1.4 pages").decode()
PDF = File("Q3 réport.v2.pdf", f"data:application/pdf;base64,{CONTENT}")
SLIDES = File("deck.key", "data:application/octet-stream;base64,AAAA")
PHOTO = Image(f"data:image/jpeg;base64,{JPEG}")
GUARDED = {"guardrailConfig": {"guardrailIdentifier": "g1", "guardrailVersion": "1"}}
WIRES = [("openai", "any"), ("openai-responses", "any"), ("bedrock", CLAUDE), ("bedrock", "amazon.nova-pro")]


def sent(model):
    """The one request, which passed the scripted model's rules and, on Bedrock, AWS's own description."""
    [request] = model.requests
    if request.provider == "bedrock":
        shape = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("ConverseStreamRequest")
        validate_parameters({"modelId": request.model, **request.body}, shape)
    return request.body


@pytest.mark.parametrize(("wire", "name"), WIRES)
def test_attachments_reach_the_model_from_users_and_tools(make_rig, model, wire, name):
    calls = Message("assistant", (ToolCall("a", "weather", "{}"), ToolCall("b", "weather", "{}")))
    results = Message("tool", (Text("map"), PHOTO, PDF), "a"), Message("tool", (Text("sunny"),), "b")
    asked = prompt(Message("user", (PDF, PDF)), calls, *results, tools=(WEATHER,), cache_after=(0, 3))
    make_rig(wire, name=name).reply(asked)
    body = json.dumps(sent(model))
    assert (body.count(CONTENT), body.count(JPEG)) == (3, 1)


def test_an_unreadable_file_is_refused_if_new_and_noted_if_stored(rig, model):
    with pytest.raises(OptionRefused, match=r"deck\.key") as refused:
        rig.reply(prompt(Message("user", (SLIDES,))))
    assert refused.value.param == "file"
    rig.reply(prompt(Message("user", (SLIDES,)), "Seen.", "And?"))
    assert ("left out" in json.dumps(sent(model)), rig.control.left_out) == (True, [SLIDES])


def test_the_oldest_documents_give_way_to_a_limit(make_rig, model):
    files = [replace(PDF, name=f"{number}.pdf") for number in range(6)]
    rig = make_rig("bedrock")
    rig.reply(prompt(Message("user", (files[0],)), "Seen.", Message("user", tuple(files[1:]))))
    assert (json.dumps(sent(model)).count(CONTENT), rig.control.left_out) == (5, files[:1])


def test_a_guardrail_is_told_to_read_only_the_new_input(make_rig, model):
    question = Text("New?")
    asked = prompt("Old", "Reply", Message("user", (Text("Recalled"), question, PHOTO)), cache_after=(1, 2))
    make_rig("bedrock", name="amazon.nova-pro", extra_body=GUARDED).reply(replace(asked, new=(question, PHOTO)))
    marked = [b["guardContent"] for m in sent(model)["messages"] for b in m["content"] if "guardContent" in b]
    assert marked == [{"text": {"text": "New?"}}, {"image": {"format": "jpeg", "source": {"bytes": JPEG}}}]


@pytest.mark.parametrize(("written", "blocked"), [(0, True), (12, False)])
def test_a_guardrail_that_stops_the_input_is_told_from_one_that_stops_the_reply(make_rig, model, written, blocked):
    usage = bedrock_wire.event("metadata", {"usage": {"inputTokens": written, "outputTokens": written}})
    model.script(Raw([text_event("bedrock", "Sorry."), stop_event("bedrock", "guardrail_intervened"), usage]))
    reply = make_rig("bedrock").reply()
    assert (reply.finish, reply.blocked) == ("content_filter", blocked)


@pytest.mark.parametrize(("wire", "name"), WIRES)
def test_a_reply_is_continued_by_prefill_or_else_by_asking(make_rig, model, wire, name):
    make_rig(wire, name=name).reply(prompt("Count.", "One, two,"))
    body = sent(model)
    assert (body.get("messages") or body["input"])[-1]["role"] == ("assistant" if name == CLAUDE else "user")


def test_extra_headers_are_sent_and_their_secrets_hidden(make_rig, model, provider):
    model.respond = lambda request: raw_json(400, json.dumps({"message": f"Bad {request.headers['api-key']}"}))
    rig = make_rig(provider, extra_headers={"X-Title": "Shop", "api-key": "env:KEY"}, environ={"KEY": "hunter2"})
    with pytest.raises(Exception, match="configured"):
        rig.reply()
    assert model.requests[0].headers.items() >= {"x-title": "Shop", "api-key": "hunter2"}.items()
    assert rig.trace.fields["model_message"] == "Bad [hidden]"


@pytest.mark.parametrize("headers", [{"Authorization": "Bearer hunter2"}, {"X-A": "hunter2\r\nX: b"}, {"Host": "a"}])
def test_unsafe_headers_are_refused_unquoted(model, headers):
    models = {"main": {**model.model_config("openai"), "extra_headers": headers}}
    with pytest.raises(ConfigError, match="extra_headers") as refused:
        parse_config({"models": models, "profiles": {"default": {"model": "main"}}})
    assert "hunter2" not in str(refused.value)


def embed(rig, texts, **control):
    call = {"deadline": float("inf"), "trace": Trace(), "control": Control(**control)}
    return rig.gateway.embed(rig.models, rig.entry, texts, query=False, **call)


@pytest.mark.parametrize(
    ("wire", "name", "count", "calls"),
    [
        ("openai", "text-embedding-3-small", 40, 2),
        ("bedrock", "amazon.titan-embed-text-v2:0", 5, 5),
        ("bedrock", "amazon.nova-2-multimodal-embeddings-v1:0", 5, 5),
        ("bedrock", "cohere.embed-english-v3", 100, 2),
        ("bedrock", "cohere.embed-v4:0", 3, 1),
    ],
)
def test_each_text_gets_its_own_vector(make_rig, model, wire, name, count, calls):
    model.embed = lambda text: [float(text), 1.0]
    vectors = embed(make_rig(wire, name=name), list(map(str, range(count))), background=True)
    assert (vectors, len(model.embedded)) == ([[number, 1] for number in range(count)], calls)


@pytest.mark.parametrize("body", ['{"data": []}', '{"data": [{"embedding": [NaN]}]}', '{"data": [{"embedding": "a"}]}'])
def test_unsound_vectors_are_an_error(make_rig, model, body):
    model.script(raw_json(200, body), model="scripted")
    with pytest.raises(ModelUnavailable):
        embed(make_rig("openai"), ["a"])


def test_a_turn_does_not_wait_long_for_an_embedding(rig, model, monkeypatch):
    monkeypatch.setattr(gateway, "EMBEDDING_SECONDS", 0.1)
    model.script(Stall(), model="scripted")
    with pytest.raises(ModelTimeout):
        embed(rig, ["a"])
