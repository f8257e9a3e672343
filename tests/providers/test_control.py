"""Stopping a call, what it has spent, the size of a reply, and background calls."""

import threading

import pytest

from context_mode.core.errors import ModelUnavailable
from context_mode.core.messages import Text, ToolCall
from context_mode.core.replies import Restart, TextDelta
from context_mode.providers import Control, breaker, gateway, reply_builder
from context_mode.providers.reply_builder import split_thinking
from context_mode_devkit.scripted import Cut, Fail, Say, Stall
from tests.providers.rig import WEATHER, prompt


@pytest.mark.parametrize("step", [Stall(), Stall(0), Fail("unavailable")], ids=repr)
def test_a_stop_ends_a_silence_or_a_backoff(make_rig, model, provider, monkeypatch, step):
    monkeypatch.setattr(gateway, "BACKOFF_SECONDS", 3)
    control = Control()
    model.respond = lambda request: threading.Timer(0.05, control.stop.set).start() or step
    reply = make_rig(provider, fallback="spare").reply(control=control)
    assert (reply.parts, reply.finish, len(model.requests)) == ((Text(""),), "cancelled", 1)


def test_a_stopped_reply_keeps_its_text_and_its_whole_calls_and_is_charged(rig, model):
    gate = threading.Event()
    calls = [("weather", "{}"), ("weather", '{"city": "Oslo"}')]
    model.script(Say("Looking.", calls, gate=gate, gate_after=5))
    events = rig.stream(prompt(tools=(WEATHER,)))
    for _ in range(5):
        next(events)
    rig.control.stop.set()
    [reply] = events
    gate.set()
    assert reply.parts == (Text("Looking."), ToolCall(reply.parts[1].id, "weather", "{}"))
    [spent] = rig.control.spent
    assert (reply.finish, spent.input_tokens > 0, spent.output_tokens > 0) == ("cancelled", True, True)


def test_a_retry_voids_the_deltas_so_far_and_both_calls_are_charged(rig, model):
    model.script(Cut(1), Say("Again."))
    *events, reply = rig.events(streamed=False)
    assert events == [TextDelta("unfinished"), Restart(), TextDelta("Again.")]
    assert (len(rig.control.spent), rig.control.spent[1]) == (2, reply.usage)


def test_a_call_that_gave_nothing_is_not_charged(rig, model):
    model.script(Fail("throttled"))
    assert [rig.reply().usage] == rig.control.spent


@pytest.mark.parametrize("step", [Say("é" * 5000), Say(reasoning="hm " * 5000), Say(calls=[("weather", "{}")] * 99)])
def test_a_reply_is_cut_at_its_size(rig, model, monkeypatch, step):
    monkeypatch.setattr(reply_builder, "MAX_REPLY_BYTES", 1001)
    model.script(step)
    reply = rig.reply()
    size = sum(len((part.arguments if isinstance(part, ToolCall) else part.text).encode()) for part in reply.parts)
    assert (reply.finish, 0 < size <= 1001, len(rig.control.spent)) == ("length", True, 1)


def test_background_failures_leave_chats_breaker_closed(rig, model):
    model.respond = lambda request: Fail("unavailable")
    for _ in range(breaker.THRESHOLD + 1):
        with pytest.raises(ModelUnavailable):
            rig.reply(control=Control(background=True))
    assert rig.trace.metrics == {"BreakerOpen": 1}
    model.script(Say("Fine."))
    assert rig.text() == "Fine."


def test_only_a_background_reply_loses_its_thinking(rig, model):
    model.respond = lambda request: Say("<think>Hm.</think>\nThe summary.")
    assert rig.text(control=Control(background=True)) == "The summary."
    assert rig.text() == "<think>Hm.</think>\nThe summary."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n<THINKING>a\nb</THINKING>S", "S"),
        ("Let me see.\n</think>\n\nS", "S"),
        ("Let me see.</think>S", "S"),
        ("<think>never ends", ""),
        ("[THINK]a[/THINK]S", "S"),
        ("<reasoning>a</reasoning><reasoning>b</reasoning>S", "S"),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>S", "S"),
        ("<think>They ask about the </think> tag.</think>S", "S"),
        ("<think>a</think>She asked what </think> means.", "She asked what </think> means."),
        ("She asked about `</think>` tags.", None),
        ("She strips <think>x</think> blocks.", None),
    ],
)
def test_thinking_is_found_in_any_form_but_not_in_a_mention(text, said):
    assert split_thinking(text)[1].strip() == (text if said is None else said)
