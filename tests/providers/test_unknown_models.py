"""Refusals that no row of the table foresees: who is blamed, what is given up, and how many calls it takes."""

import json

import pytest

from context_mode.core.errors import ServiceError
from context_mode.core.messages import Image, Message, Reasoning, Text
from context_mode.core.prompt import OutputFormat
from context_mode.providers import Control
from context_mode.providers.reply_builder import split_thinking
from context_mode_devkit.scripted import Raw, Say, responses_wire
from tests.providers.rig import JPEG, WEATHER, openai_delta, prompt, raw_json
from tests.providers.test_content import embed

SHOWN = Message("user", (Text("Look"), Image(f"data:image/jpeg;base64,{JPEG}")))


def error(status, said):
    return raw_json(status, json.dumps({"error": {"message": said}}))


def refuse(model, status, said, when=lambda body: True):
    model.respond = lambda request: error(status, said) if when(request.body) else Say("Fine.")


def has_system(body):
    return body["messages"][0]["role"] == "system"


@pytest.mark.parametrize(
    ("status", "said", "when"),
    [
        (400, "Roles must alternate", has_system),
        (424, "Template: roles must alternate", has_system),
        (500, "Only two roles are supported", has_system),
        (500, "Expected a string", lambda body: JPEG in json.dumps(body)),
        (413, "Request too large, in tokens per minute", lambda body: "max_tokens" in body),
        (402, "Lower max_tokens: your credit covers 3000", lambda body: body.get("max_tokens", 9999) > 3000),
    ],
)
def test_what_is_ours_goes_under_any_status_and_stays_gone(make_rig, model, status, said, when):
    refuse(model, status, said, when)
    rig, asked = make_rig("openai"), prompt(SHOWN, "Nice.", "And?", cap=6400)
    assert [rig.text(asked), rig.text(asked), rig.trace.metrics["ModelCalls"]] == ["Fine.", "Fine.", 1]
    assert "Be brief." in model.requests[-1].text


def test_a_hint_that_was_no_cure_is_not_remembered(make_rig, model):
    refuse(model, 400, "No such thing in a stream", lambda body: "max_tokens" in body)
    rig = make_rig("openai")
    assert [rig.text(), rig.text(), model.requests[-1].streamed] == ["Fine.", "Fine.", True]


def test_our_cap_leaves_room_beyond_the_configured_thinking(make_rig, model):
    make_rig("bedrock", extra_body={"thinking": {"type": "enabled", "budget_tokens": 2000}}).reply(prompt(cap=500))
    assert model.requests[0].body["inferenceConfig"]["maxTokens"] == 2500


@pytest.mark.parametrize(
    ("status", "said", "asked", "blamed"),
    [
        (400, "No presencePenalty here", prompt(extras={"presence_penalty": 1}), "presence_penalty"),
        (400, "Not on this model: stop", prompt(stop=("x",)), "stop"),
        (500, "The tools param requires a flag", prompt(tools=(WEATHER,)), "tools"),
        (500, "Data is missing for image input", prompt(SHOWN), "image_url"),
        (400, "max_tokens must be less than the context window", prompt(max_tokens=9000), "max_tokens"),
        (400, "Verify your organization first", prompt(), "model.misconfigured"),
        (400, "No model is loaded", prompt(), "model.misconfigured"),
        (400, "The model takes no such content", prompt(), "model.input.refused"),
        (400, "Prompt token count 9000 exceeds 8000", prompt(), "context.input.too_large"),
        (429, "Request too large for a minute's quota", prompt(), "context.input.too_large"),
        (498, "No spare capacity", prompt(), "model.unavailable"),
    ],
)
def test_a_refusal_is_laid_at_the_right_door(make_rig, model, status, said, asked, blamed):
    refuse(model, status, said)
    with pytest.raises(ServiceError) as raised:
        make_rig("openai").reply(asked)
    assert (raised.value.param or raised.value.code) == blamed


def test_words_about_the_model_do_not_excuse_input_that_alone_is_refused(make_rig, model):
    refuse(model, 400, "The model declines", lambda body: "Hello" in json.dumps(body))
    with pytest.raises(ServiceError) as raised:
        make_rig("openai").reply()
    assert raised.value.code == "model.input.refused"


def test_a_probe_is_one_call_and_teaches_nothing(make_rig, model):
    refuse(model, 400, "No.", lambda body: "Hello" in json.dumps(body))
    rig = make_rig("openai")
    with pytest.raises(ServiceError):
        rig.reply(control=Control(probe=True))
    rig.reply(prompt("Other"), control=Control(probe=True))
    rig.reply(prompt("Other"))
    assert ["stream_options" in request.body for request in model.requests] == [False, False, True]


@pytest.mark.parametrize("label", ["text/plain", "text/event-stream", "application/json"])
@pytest.mark.parametrize("body", [b'{"choices": [{"message": {"content": "Hi"}}]}', openai_delta("stop", content="Hi")])
def test_an_answer_is_read_by_what_it_is_and_not_by_its_label(make_rig, model, label, body):
    model.script(Raw([b"\n", body], headers={"Content-Type": label}))
    assert make_rig("openai").text() == "Hi"


def test_a_refused_batch_of_texts_is_split_and_the_size_remembered(make_rig, model):
    rig, texts = make_rig("openai"), list(map(str, range(16)))
    model.embed = lambda text: [float(text)]
    model.script(error(400, "Ten texts at most"), model="scripted")
    assert [embed(rig, texts, background=True) for _ in range(2)] == [[[number] for number in range(16)]] * 2
    assert [len(request.body["input"]) for request in model.embedded] == [16, 8, 8, 8, 8]


@pytest.mark.parametrize("thinking", ["<|channel>thought\nHm.<channel|>", "analysisHm.assistantfinal"])
def test_thinking_in_a_channel_is_told_from_the_answer(thinking):
    assert split_thinking(thinking + "A chat.") == (thinking, "A chat.")


def test_json_mode_on_responses_has_the_system_prompt_in_its_input(make_rig, model):
    make_rig("openai-responses").reply(prompt(system="Use JSON.", output=OutputFormat()))
    assert model.requests[0].body["input"][0] == {"role": "system", "content": "Use JSON."}


def test_commentary_spoils_no_json_and_does_not_label_the_final_answer(make_rig, model):
    output = [
        {"type": "message", "phase": phase, "content": [{"text": text}]}
        for phase, text in (("commentary", "Looking."), ("final_answer", "{}"))
    ]
    model.script(Raw([responses_wire.event("response.completed", response={"output": output})]))
    rig = make_rig("openai-responses")
    reply = Message("assistant", rig.reply(prompt(output=OutputFormat("a", {"type": "object"}))).parts)
    rig.reply(prompt("?", reply, "And?"))
    assert model.requests[1].body["input"][1] == {"role": "assistant", "content": "{}", "phase": "final_answer"}


def test_reasoning_that_led_to_nothing_is_not_sent_back(make_rig, model):
    thought = Reasoning("", "scripted", state='{"item": {"type": "reasoning", "encrypted_content": "x"}}')
    make_rig("openai-responses").reply(prompt("?", Message("assistant", (thought,)), "And?"))
    assert [item.get("role") for item in model.requests[0].body["input"]] == ["user", "user"]


def test_one_outage_that_sounds_like_a_refusal_does_not_end_streaming(make_rig, model):
    model.script(Say("Fine."), error(502, "The stream closed; expected more"))
    rig = make_rig("openai")
    assert [rig.text() and model.requests[-1].streamed for _ in range(3)] == [True, False, True]
