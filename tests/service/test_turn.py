"""An ordinary turn: what it remembers, and what it costs the store."""

import base64
import math
import random

import pytest

from context_mode_devkit.scripted import Fail, Say
from tests.core.test_properties import PIXEL
from tests.service.driver import table_calls

VOCABULARY = ["".join(random.Random(n).choices("etaoinshrdlucm", k=3 + n % 5)) for n in range(3_000)]


def prose(words, seed):
    return " ".join(random.Random(seed).choices(VOCABULARY, k=words))


def write_units(call):
    """By DynamoDB's rule: one for each KB of the whole item."""
    item = call.request.get("Item") or call.response.get("Attributes")
    if not item:
        return 0
    values = [
        base64.b64decode(raw) if tag == "B" else str(raw) for typed in item.values() for tag, raw in typed.items()
    ]
    return math.ceil(sum(map(len, [*item, *values])) / 1024)


def cost_of_a_turn(driver, model, *messages, **options):
    """Operations before the model, all operations, write units, and items read."""
    before = []
    model.respond = lambda request: before.extend(table_calls(driver.stack)) or Say(prose(180, request.number))
    driver.stack.record()
    driver.say(*messages or [prose(45, 0)], **options)
    calls = table_calls(driver.stack)
    model.reset()
    read = sum(call.response.get("Count", 0) for call in calls)
    return len(before), [call.operation for call in calls], sum(map(write_units, calls)), read


# The lease, the window, the turn, the head, and the user's count of tokens.
ORDINARY = ["UpdateItem", "Query", "PutItem", "UpdateItem", "UpdateItem"]


def test_turn_two_sees_turn_one(start, model, provider):
    driver = start(provider)
    reply = driver.say("My name is Ada.")
    driver.say("What is my name?")
    assert model.requests[-1].text == f"My name is Ada.\n{reply['content']}\nWhat is my name?"


def test_an_ordinary_turn_costs_the_same_at_turn_10_and_turn_1000(start, model):
    driver = start(mode="window")
    driver.say({"role": "system", "content": prose(300, 1)}, "Hello")
    driver.chat(8)
    early = cost_of_a_turn(driver, model)
    items = [{"role": role, "content": prose(20, n)} for n in range(480) for role in ("user", "assistant")]
    for _ in range(2):
        driver.ok("POST", "/conversations/s/items", {"items": items})
    driver.stack.drain()
    driver.chat(29)
    late = cost_of_a_turn(driver, model, headers={"Idempotency-Key": "k"})
    assert driver.conversation()["turns"] == 1_000
    for before, operations, units, read in (early, late):
        assert (before, operations) == (2, ORDINARY)
        assert 2 <= units <= 5  # The turn's item is within a few bytes of 1 KB, and its ids are random.
        assert read <= 20


def test_work_does_not_grow_while_the_summarizer_is_down(start, model):
    driver = start(mode="window", window_size=2, summary_threshold=4)
    driver.chat(60, drain=False)
    _, operations, _, read = cost_of_a_turn(driver, model)
    assert len(operations) <= len(ORDINARY) + 1
    assert read <= 10
    assert driver.receipt()["dropped"][0]["reason"] == "summary_pending"


def test_first_turn_after_a_long_import_costs_what_any_turn_does(start, model):
    driver = start(mode="window")
    items = [{"role": role, "content": prose(20, n)} for n in range(500) for role in ("user", "assistant")]
    session = driver.ok("POST", "/conversations", {"items": items})["id"]
    driver.stack.drain()
    _, operations, _, read = cost_of_a_turn(driver, model, session=session)
    assert operations == ORDINARY
    assert read <= 25
    assert driver.receipt(session)["dropped"] == [{"what": "turns", "reason": "summarized", "turns": [1, 492]}]


def test_a_branch_from_far_back_is_as_cheap_as_any_from_its_second_turn_on(start, model):
    driver = start(mode="window")
    first = driver.say("First")
    driver.chat(60)
    driver.say("First", first, "Another second")
    driver.say("Third")
    _, operations, _, read = cost_of_a_turn(driver, model)
    assert len(operations) <= len(ORDINARY) + 1
    assert read <= 20
    assert driver.texts()[2::2] == ["Another second", "Third", prose(45, 0)]


def test_a_prompt_that_the_provider_finds_too_long_is_halved_once(start, model, provider):
    driver = start(provider)
    driver.chat(10)
    model.script(Fail("overflow"))
    driver.say("Next")
    assert driver.receipt()["kept"] == [[6, 10]]

    calls = len(model.requests)
    model.script(Fail("overflow"), Fail("overflow"))
    refused = driver.send("Again")
    assert (refused.status, refused.json()["error"]["code"]) == (400, "context.input.too_large")
    assert len(model.requests) == calls + 2


def test_a_stored_image_that_comes_to_be_refused_does_not_fail_later_turns(start, model, provider):
    driver = start(provider)
    driver.say({"role": "user", "content": [{"type": "image_url", "image_url": {"url": PIXEL}}]})
    model.respond = lambda request: Fail("refused") if "iVBOR" in str(request.body) else Say("Fine")
    assert driver.say("And now?")["content"] == "Fine"
    assert "[An image was left out.]" in model.requests[-1].text


@pytest.mark.parametrize("streamed", [False, True])
def test_a_repeated_idempotency_key_is_one_turn(start, model, streamed):
    driver = start()
    keyed = {"headers": {"Idempotency-Key": "k1"}, "stream": streamed}
    model.script(Say("Once"))
    driver.send("Pay", **keyed)
    driver.chat(7)
    assert b"Once" in driver.send("Pay", **keyed).data
    assert driver.send("Other", **keyed).status == 422
    assert len(model.requests) == driver.conversation()["turns"] == 8


def test_a_marked_retry_of_the_same_words_is_a_new_turn(start):
    driver = start()
    replies = [driver.say("continue", headers={"x-stainless-retry-count": str(n)})["content"] for n in (0, 1)]
    assert driver.texts() == ["continue", replies[0], "continue", replies[1]]


def test_the_key_of_a_deleted_reply_says_so(start):
    driver = start()
    keyed = {"headers": {"Idempotency-Key": "k"}}
    driver.say("Hi", **keyed)
    driver.ok("DELETE", f"/conversations/s/items/{driver.items()[-1]['id']}")
    again = driver.send("Hi", **keyed)
    assert (again.status, again.json()["error"]["code"]) == (404, "response.deleted")


def test_large_ephemeral_passages_leave_the_next_turn_its_history(start):
    driver = start(mode="full", max_context_tokens=1_000)
    driver.chat(8)
    driver.say({"role": "user", "content": "word " * 700, "ephemeral": True}, "And now?")
    assert driver.receipt()["kept"][0][0] > 1
    driver.say("Next")
    assert driver.receipt()["kept"] == [[1, 9]]


def test_an_import_that_is_sent_again_with_its_key_is_stored_once(start):
    first = again = {"Idempotency-Key": "k"}
    driver = start()
    path = f"/conversations/{(session := driver.ok('POST', '/conversations', {})['id'])}/items"
    body = {"items": [{"role": role, "content": "Hi", "created_at": 1_000} for role in ("user", "assistant") * 3]}
    assert driver.ok("POST", path, body, first) == driver.ok("POST", path, body, again)
    assert len(driver.items(session)) == 6
    driver.ok("POST", path, body)
    assert len(driver.items(session)) == 12
