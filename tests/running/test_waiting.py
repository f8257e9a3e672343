"""A second message, and a retry, while a turn runs."""

import threading

import pytest

from context_mode.store import leases
from context_mode.store.running import EVENTS
from context_mode_devkit.scripted import Fail, Say
from tests.api.service import events, ok, refusal, said
from tests.running.conftest import eventually, running_id
from tests.service.driver import stored_items


@pytest.fixture
def head(stack, api):
    """The table's item for the session whose turn runs."""

    def read():
        items = stack.client("dynamodb").scan(TableName=stack.outputs["TableName"])["Items"]
        return max((item for item in items if "lease" in item), key=lambda item: int(item["updated"]["N"]))

    return read


@pytest.fixture
def line_up(api, head, pool):
    def send(*texts, **fields):
        running_id(api)
        turns = []
        for text in texts:
            before = head()["waiting"]
            turns.append(pool.submit(api.chat, text, **fields))
            eventually(lambda before=before: head()["waiting"] != before)
        return turns

    return send


def test_turns_wait_in_order_and_each_sees_those_before(api, model, held, pool, line_up):
    gate = held()
    pool.submit(api.chat, "Turn 0")
    waiting = line_up(*(f"Turn {n}" for n in range(1, leases.MAX_WAITING + 1)))
    assert refusal(api.chat("One too many"))[:2] == (409, "session.busy")
    gate.set()
    assert [turn.result().headers["x-session-turn"] for turn in waiting] == ["2", "3", "4", "5"]
    assert api.texts()[::2] == [f"Turn {n}" for n in range(5)]
    assert model.requests[-1].text.split("\n") == api.texts()[:-1]


def test_waiters_outlive_a_first_turn_that_fails(api, model, pool, line_up):
    gate = threading.Event()
    model.respond = lambda request: Say("Fine") if "Second" in request.text else gate.wait(30) and Fail("auth")
    pool.submit(api.chat, "First")
    [second] = line_up("Second")
    gate.set()
    assert said(second.result()) == "Fine"
    assert api.texts() == ["Second", "Fine"]


def test_a_waiter_does_not_bring_a_deleted_conversation_back(api, held, pool, line_up):
    held()
    pool.submit(api.chat, "First")
    [second] = line_up("Second")
    ok(api.delete("/v1/conversations/s"))
    assert refusal(second.result())[:2] == (404, "session.not_found")
    assert api.get("/v1/conversations/s").status_code == 404


def test_a_dead_waiter_is_passed_over(stack, api, held, pool, head, monkeypatch):
    monkeypatch.setattr(leases, "STALL_SECONDS", 0.2)
    gate = held()
    first = pool.submit(api.chat, "First")
    running_id(api)
    item = head()
    stack.table().update((item["pk"]["S"], item["sk"]["S"]), "SET waiting = :dead", dead="dead:9999999999")
    gate.set()
    ok(first.result())
    assert api.chat("Second").headers["x-session-turn"] == "2"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("first", "again"),
    [({"Idempotency-Key": "k"},) * 2, ({"x-stainless-retry-count": "0"}, {"x-stainless-retry-count": "1"})],
    ids=["key", "marked"],
)
def test_a_retry_gets_the_running_turns_reply(stack, api, model, held, pool, head, first, again, stream):
    gate = held()
    original = pool.submit(api.chat, "Hi", headers=first, stream=stream)
    running_id(api)
    retry = pool.submit(api.chat, "Hi", headers=again, stream=stream)
    eventually(lambda: "lease_followers" in head())
    if stream:  # A turn that ends before it has noticed the retry is replayed in one chunk.
        eventually(lambda: any(f"#{EVENTS}#" in item["sk"]["S"] for item in stored_items(stack)))
    gate.set()
    read = events if stream else ok
    assert read(retry.result()) == read(original.result())
    assert (len(model.requests), api.texts()) == (1, ["Hi", "one two three four"])


def test_the_running_turns_key_with_another_body_conflicts(api, held, pool):
    held()
    pool.submit(api.chat, "Hi", headers={"Idempotency-Key": "k"})
    running_id(api)
    assert refusal(api.chat("Other", headers={"Idempotency-Key": "k"}))[:2] == (422, "idempotency.conflict")


def test_the_retry_of_a_refused_twin_is_not_taken_for_the_running_turns(api, held, pool):
    held()
    pool.submit(api.chat, "continue", model="refusing")
    running_id(api)
    for count in "01":
        assert api.chat("continue", model="refusing", headers={"x-stainless-retry-count": count}).status_code == 409


def test_the_same_words_twice_are_two_turns(api, held, pool, line_up):
    gate = held()
    pool.submit(api.chat, "continue")
    [second] = line_up("continue")
    gate.set()
    reply = said(second.result())
    assert api.texts() == ["continue", "one two three four", "continue", reply]


def test_a_temporary_chat_stores_nothing(api):
    answer = api.chat("Hi", "temporary:1", {"X-Session-History": "full"})
    assert said(answer)
    assert "x-response-id" not in answer.headers
    assert ok(api.get("/v1/conversations"))["data"] == []
