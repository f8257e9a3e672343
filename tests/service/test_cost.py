"""What a route or job reads grows with its job, and not with the session."""

import json
import random
import threading

import pytest

from context_mode.api import limits
from context_mode.store import erasure
from tests.service.driver import Driver, stored_items, stored_objects, stored_text, text_of
from tests.service.test_turn import prose


def exchanges(count):
    return [{"role": role, "content": f"{role} {n}"} for n in range(count) for role in ("user", "assistant")]


def calls(stack, operation):
    return [call for call in stack.aws_calls if call.operation == operation]


def turns_read(stack):
    return sum(item["sk"]["S"][0] == "T" for call in calls(stack, "Query") for item in call.response["Items"])


def test_references_to_several_sessions_are_read_in_batches_and_keep_their_order(start, model):
    driver = start()
    sessions = [driver.ok("POST", "/conversations", {"items": exchanges(n)})["id"] for n in (40, 35)]
    named = [item for session in sessions for item in driver.items(session)]
    body = {"model": "default", "store": False, "input": [{"id": item["id"]} for item in named]}
    body["input"].insert(80, {"role": "user", "content": "Between"})
    body["input"].append({"role": "user", "content": "Last"})
    driver.stack.record()
    driver.ok("POST", "/responses", body)
    texts = list(map(text_of, named))
    assert model.requests[-1].text.split() == " ".join([*texts[:80], "Between", *texts[80:], "Last"]).split()
    assert len(calls(driver.stack, "BatchGetItem")) == 4

    driver.ok("DELETE", f"/conversations/{sessions[1]}/items/{named[120]['id']}")
    assert driver.call("POST", "/responses", body).json()["error"]["param"] == "input[121].id"


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_a_page_of_a_responses_inputs_reads_only_about_that_page(start, order):
    driver = start()
    driver.chat(2)
    sent = [*exchanges(100), {"role": "user", "content": "Last"}]
    response = driver.ok("POST", "/responses", {"model": "default", "conversation": "s", "input": sent})["id"]
    listed, after = [], ""
    while len(listed) < len(sent):
        driver.stack.record()
        page = driver.ok("GET", f"/responses/{response}/input_items?order={order}{after}")
        assert turns_read(driver.stack) < 40
        listed, after = listed + page["data"], f"&after={page['last_id']}"
    assert not page["has_more"]
    assert list(map(text_of, listed)) == [message["content"] for message in sent][:: 1 if order == "asc" else -1]


def test_a_page_stops_reading_when_it_is_too_large_to_send(start, monkeypatch):
    driver = start()
    session = driver.ok("POST", "/conversations", {})["id"]
    texts = [prose(30_000, n) for n in range(6)]
    for text in texts:
        driver.ok("POST", f"/conversations/{session}/items", {"items": [{"role": "user", "content": text}]})
    monkeypatch.setattr(limits, "RESPONSE_BYTES", len(texts[0]) * 3 // 2)
    driver.stack.record()
    assert driver.ok("GET", f"/conversations/{session}/items")["has_more"]
    assert len(calls(driver.stack, "GetObject")) <= 3
    assert driver.texts(session) == texts


def test_a_run_of_deletions_shares_a_sweep_and_leaves_nothing(start, monkeypatch):
    monkeypatch.setattr(erasure, "_MAX_REWRITES", 5)
    driver = start(max_context_tokens=200_000)
    sent = [{"role": "user", "content": f"xyzzy {prose(30_000, 1)}"}, *exchanges(40), {"role": "user", "content": "Go"}]
    response = driver.ok("POST", "/responses", {"model": "default", "input": sent})["id"]
    driver.stack.drain()
    driver.ok("DELETE", f"/responses/{response}")
    driver.stack.record()
    driver.stack.drain("cleanup")
    assert sum(not call.request["prefix"].startswith("index/") for call in calls(driver.stack, "ListObjectsV2")) == 2
    assert "xyzzy" not in stored_text(driver.stack)
    assert [key for key in stored_objects(driver.stack) if not key.startswith("index/")] == []
    assert [item for item in stored_items(driver.stack) if item["sk"]["S"][0] == "X"] == []


def test_deleting_a_call_does_not_commit_a_failed_import_that_holds_its_result(start):
    driver = start()
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    session = driver.ok("POST", "/conversations", {"items": [{"role": "user", "content": "Look"}, call]})["id"]
    more = [{"type": "function_call_output", "call_id": "c", "output": "Found"}, *exchanges(2)]
    driver.stack.aws_fault = lambda c: "fail" if c.operation == "PutItem" and "T#00000003" in str(c.request) else None
    assert driver.call("POST", f"/conversations/{session}/items", {"items": more}).status == 503
    driver.stack.aws_fault = None
    driver.ok("DELETE", f"/conversations/{session}/items/{driver.items(session)[1]['id']}")
    assert driver.texts(session) == ["Look"]


def test_a_page_of_a_recent_branch_reads_none_of_the_older_forks(start):
    driver = start()
    for _ in range(40):
        driver.say("Again", headers={"X-Session-History": "full"})
    branch = driver.ok("GET", "/conversations/s/branches")["data"][1]
    driver.stack.record()
    page = driver.ok("GET", f"/conversations/s/items?branch={branch['id']}")
    assert {item["turn"] for item in page["data"]} == {39}
    assert turns_read(driver.stack) < 15


def test_an_instance_recalls_a_turn_that_it_has_seen_without_a_read_until_something_is_deleted(start, model):
    driver = start(window_size=2)
    driver.say("My order number is ZX-48213, for the blue kettle.")
    driver.chat(12)
    driver.stack.record()
    driver.say("What was the order number of my kettle?")
    assert ("ZX-48213" in model.requests[-1].text, calls(driver.stack, "BatchGetItem")) == (True, [])

    # The index still names the message, since no job has run.
    driver.ok("DELETE", f"/conversations/s/items/{driver.items()[0]['id']}")
    driver.say("What was the order number of my blue kettle, again?")
    assert "ZX-48213" not in model.requests[-1].text


def test_a_turns_independent_reads_run_side_by_side(start):
    stack = start(memory_tokens=200, recall_scope="user").stack
    driver = Driver(stack, stack.create_key("t", daily_tokens=100_000), user="ada")
    driver.say("Hello.")
    together, met = threading.Barrier(4, timeout=10), set()

    def meet(call):
        for read in {"QUOTA#", "MEMORY", "IX#", "T#0"} - met if call.operation != "UpdateItem" else ():
            if read in str(call.request):
                met.add(read)
                together.wait()

    stack.aws_fault = meet
    driver.say("Where do I live?")
    assert (len(met), together.broken) == (4, False)


def test_a_summary_brings_no_indexing_for_turns_that_a_pause_has_had_indexed(start):
    driver = start(window_size=4, parameters={"MemoryIdleSeconds": 300})
    driver.chat(6, drain=False)
    driver.stack.drain()
    driver.stack.record()
    driver.chat(1, drain=False)
    sent = [json.loads(call.request["MessageBody"])["work"] for call in calls(driver.stack, "SendMessage")]
    assert sent == [{"summary": 5}, {"index": 7}]


def test_pages_of_the_newest_branches_read_few_forks_and_agree_with_the_whole_list(start):
    driver, chance = start(mode="full"), random.Random(0)
    replies = [driver.ok("POST", "/responses", {"model": "default", "input": "Hello"})]
    for number in range(60):
        body = {
            "model": "default",
            "input": f"Then {number}",
            "previous_response_id": chance.choice(replies[-4:])["id"],
        }
        replies.append(driver.ok("POST", "/responses", body))
    path = f"/conversations/{replies[0]['conversation']['id']}/branches"
    whole = driver.ok("GET", f"{path}?order=asc&limit=100")["data"]
    driver.stack.record()
    page = driver.ok("GET", f"{path}?limit=2")
    assert turns_read(driver.stack) < 35
    listed = page["data"]
    while page["has_more"]:
        page = driver.ok("GET", f"{path}?limit=2&after={page['last_id']}")
        listed += page["data"]
    assert len(whole) > 15
    assert listed == whole[::-1]
