"""For any history and budget the prompt fits, keeps what it must, and passes a strict provider."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from context_mode import tokenizer
from context_mode.config.models import ModelConfig
from context_mode.core import items
from context_mode.core.counting import IMAGE
from context_mode.core.errors import InputTooLarge
from context_mode.core.history import split, with_drafts
from context_mode.core.messages import File, Image, Message, Ref, Text, ToolCall
from context_mode.core.prompt import Options, Tool
from context_mode.core.prompt.receipt import fate
from context_mode.core.text import json_bytes, well_formed
from context_mode.core.turns import Fact
from context_mode.providers.gateway import request_body
from context_mode_devkit.scripted.rules import refusal
from tests.core.session import Session, policy, result, seen, user, words

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
MODELS = [
    ModelConfig(provider="openai", name="scripted", base_url="http://127.0.0.1:1/v1"),
    ModelConfig(provider="bedrock", name="amazon.nova-2-lite-v1:0"),
]

texts = st.one_of(
    st.sampled_from(["", " \n", "ok", "<|endoftext|>", "\ud83d", "\0", 'a "b"\\\n```c```', "</transcript>", "汉" * 90]),
    st.sampled_from([5, 40, 150, 600, 3_000]).map(words),
    st.text(max_size=20),
)
ids = st.sampled_from(["a", "b", "call_1", "has space", "x" * 90, "é"])
arguments = st.sampled_from(["{}", "", "[1]", '{"n": NaN}', '{"cut', '{"n": 1e300}', json.dumps({"q": words(700)})])
calls = st.builds(ToolCall, ids, st.sampled_from(["lookup", "bad name", ""]), arguments)
text_parts = st.lists(st.builds(Text, texts), max_size=2).map(tuple)
extras = {
    "pinned": st.integers(0, 11).map(lambda n: n == 11),
    "priority": st.sampled_from([0, 0, 0, 1, -1]),
    "refused": st.integers(0, 11).map(lambda n: n == 11),
}
attachments = st.just((Image(PIXEL),)) | texts.map(lambda text: (File("a.txt", "data:,", text),))
replies = st.builds(lambda said, called: (*said, *called), text_parts, st.lists(calls, max_size=3))
messages = st.one_of(
    st.builds(Message, st.just("user"), text_parts | attachments, **extras),
    st.builds(Message, st.just("assistant"), replies, **extras),
    st.builds(Message, st.just("tool"), text_parts | text_parts | attachments, ids, **extras),
)
policies = st.builds(
    policy,
    st.integers(120, 900) | st.integers(900, 9_000),
    mode=st.sampled_from(["stateless", "full", "window", "layered", "adaptive"]),
    system_prompt=st.just("SYSTEM LAYER"),
    window_size=st.integers(1, 3),
    summary_threshold=st.integers(3, 5),
    window_tokens=st.sampled_from([0, 60]),
    first_threshold=st.sampled_from([0, 7]),
    summarize=st.booleans(),
    recall_tokens=st.sampled_from([0, 100, 1_500]),
    memory_tokens=st.sampled_from([0, 100]),
    token_margin=st.sampled_from([1.0, 1.3]),
)
steps = st.one_of(
    st.tuples(st.just("import"), st.lists(messages, min_size=1, max_size=5)),
    st.tuples(st.just("ask"), st.tuples(texts, replies)),
    st.tuples(st.just("results"), st.tuples(texts, replies)),
    st.tuples(st.just("results"), st.tuples(texts, st.tuples(calls))),
    st.tuples(st.just("go on"), st.none()),
    st.tuples(st.just("erase"), st.integers(0, 99)),
    st.tuples(st.just("policy"), policies),
    st.tuples(st.just("summarizer"), st.booleans()),
)


def recounted(prompt):
    """The prompt's size by a count that owes nothing to assembly's: all its text, and 3 tokens a message."""
    total = tokenizer.count(prompt.system) + 3
    for message in prompt.messages:
        total += 3 + tokenizer.count(well_formed(message.text)) + tokenizer.count(message.call_id)
        total += IMAGE * sum(isinstance(part, Image) for part in message.parts)
        total += sum(3 + tokenizer.count(f"{c.id} {c.name} {c.arguments}") for c in message.calls)
    return total


def check(assembly, policy, question=""):
    tokens = assembly.receipt["tokens"]
    assert math.ceil(recounted(assembly.prompt) * policy.token_margin) <= tokens["total"] <= policy.input_budget
    assert assembly.prompt.system == "SYSTEM LAYER"
    assert question in seen(assembly)
    for model in MODELS:
        body = json.loads(json_bytes(request_body(model, assembly.prompt)))
        assert refusal(model.provider, body, model=model.name) is None


def labelled(message, label):
    """The message with a text that no other has."""
    return replace(message, parts=(Text(f"<{label}>"), *message.parts)) if message.parts else message


def check_fates(assembly, session):
    """Every earlier message is where the receipt says, and the receipt knows of every one."""
    receipt, shown = assembly.receipt, seen(assembly)
    for turn in session.turns:
        for at, message in enumerate(turn.messages):
            if label := re.match(r"<[\d.]+>", message.text):
                said = fate(receipt, Ref(turn.number, at))
                assert said
                assert (said in ("kept", "recalled")) == (label[0] in shown), (
                    said,
                    turn.number,
                    at,
                    receipt,
                    shown[:900],
                )
                assert not (message.refused and label[0] in shown)
                assert said != "summarized" or f"through turn {receipt['summary_through']}." in shown
                assert said != "summarized" or turn.number <= receipt["summary_through"]
                assert said != "refused" or message.refused
                assert said != "unpaired" or message.role == "tool"


def everything_older(session):
    def recall(question, shown, tokens):
        stored = [(Ref(t.number, at), message) for t in session.turns for at, message in enumerate(t.messages)]
        return [entry for entry in stored if entry[0] not in shown]

    return recall


def erase(session, choice):
    listed = [(at, slot) for at, turn in enumerate(session.turns) for slot, _ in items.items(turn)]
    if listed:
        at, slot = listed[choice % len(listed)]
        session.turns[at] = items.without(session.turns[at], {slot}, tokenizer.count)


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(policies, st.lists(steps, min_size=4, max_size=24), st.booleans())
def test_every_prompt_fits_and_is_valid(first_policy, plan, with_tools):
    session = Session(first_policy, facts=[Fact("m", "Lives in Oslo.", 4, 1, "s", "g", (1, 1), 0)])
    session.recall = everything_older(session)
    options = Options(tools=(Tool("lookup"),) if with_tools else ())
    for n, (kind, detail) in enumerate([*plan, ("ask", ("The last question", ()))]):
        if kind == "import":
            detail = [labelled(message, f"{n}.{at}") for at, message in enumerate(detail)]
            session.turns += with_drafts(session.history, filter(None, split(detail)), tokenizer.count).drafts
        elif kind == "erase":
            erase(session, detail)
        elif kind == "go on":
            last = session.turns[-1].messages[-1] if session.turns else user("")
            if last.role == "assistant" and not last.calls:
                with suppress(InputTooLarge):
                    check(assembly := session.ask(continues=True, options=options), session.policy)
                    # A reply that is too large is shown in part.
                    if last.text in seen(assembly):
                        check_fates(assembly, session)
        elif kind == "policy":
            session.policy = detail
        elif kind == "summarizer":
            session.summarizer_up = detail
        else:
            text, reply = detail
            open_calls = session.turns[-1].messages[-1].calls if session.turns and kind == "results" else []
            new = [result(call.id, text) for call in open_calls] or [user(f"Q{len(session.turns)} {text}")]
            new = [labelled(message, f"{n}.{at}") for at, message in enumerate(new)]
            question = "" if open_calls else new[0].text
            try:
                check(session.ask(*new, options=options, halve=True), session.policy, question)
            except InputTooLarge:
                # Only the caller's own message may be too large, never what is stored.
                assert open_calls or tokenizer.count(question) > session.policy.input_budget / 1.3 - 80
                continue
            check_fates(session.ask(*new, options=options), session)
            taken = session.take(*new, options=options, reply=labelled(Message("assistant", reply), n))
            check(taken, session.policy, question)
