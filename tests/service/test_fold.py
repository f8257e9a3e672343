"""Summaries and the recall index, as the summarizer makes them."""

import json
import sys
from types import SimpleNamespace

import pytest

from context_mode.core import folding
from context_mode.handlers.jobs import create_handler
from context_mode.service import summaries
from context_mode.service.wiring import Services
from context_mode.settings import Settings
from context_mode.store import summaries as summary_store
from context_mode_devkit.scripted import Fail, Say
from tests.service.driver import Driver, is_summary_call, stored_items, table_calls

SMALL = {"window_size": 2, "summary_threshold": 6}


def dead_codes(stack, queue="SummaryDlqUrl"):
    found = stack.client("sqs").receive_message(
        QueueUrl=stack.outputs[queue], MaxNumberOfMessages=10, MessageAttributeNames=["All"]
    )
    return [message["MessageAttributes"]["error_code"]["StringValue"] for message in found.get("Messages", ())]


def summary_calls(model):
    return [request for request in model.requests if is_summary_call(request)]


def folds_sent(stack):
    sent = (call.request for call in stack.aws_calls if call.operation == "SendMessage")
    return [request["MessageBody"] for request in sent if request["QueueUrl"] == stack.outputs["SummaryQueueUrl"]]


def test_a_summary_lands_in_the_background_and_the_window_steps_onto_it(start, model, provider):
    driver = start(provider, window_size=8)
    driver.chat(15, drain=False)
    assert (driver.conversation()["pending_jobs"], summary_calls(model)) == (1, [])
    model.script(Say("They talk about the weather."), model="light")
    driver.stack.drain()
    assert (driver.conversation()["summary"], driver.conversation()["pending_jobs"]) == (
        "They talk about the weather.",
        0,
    )
    driver.chat(3)
    assert "They talk about the weather." in model.requests[-1].text
    assert driver.receipt()["kept"] == [[10, 17]]
    assert len(summary_calls(model)) == 1
    assert len(driver.items()) == 36


def test_by_default_a_short_chat_pays_for_no_summary_and_a_longer_one_leaves_no_gap(start, model):
    driver = start()
    driver.chat(22)
    assert (summary_calls(model), driver.receipt()["kept"]) == ([], [[1, 21]])
    driver.chat(4)
    assert (driver.receipt()["summary_through"], driver.receipt()["kept"]) == (17, [[18, 25]])


def test_each_fold_takes_the_previous_summary_and_only_the_turns_after_it(start, model):
    driver = start(**SMALL)
    model.script(Say("FIRST SUMMARY"), model="light")
    driver.chat(11)
    second = summary_calls(model)[1].text
    assert "FIRST SUMMARY" in second
    assert [f"Message {n} " in second for n in (4, 5, 9, 10)] == [False, True, True, False]


def test_short_turns_join_the_summary_without_a_model_call(start, model):
    driver = start(window_size=1, summary_threshold=2)
    model.respond = lambda _: Say("ok")
    for text in ("a", "b", "c"):
        driver.say(text)
    driver.stack.drain()
    assert (driver.conversation()["summary"], summary_calls(model)) == (
        "user: a\nassistant: ok\nuser: b\nassistant: ok",
        [],
    )


@pytest.mark.parametrize("answer", [Say(" "), Say("Cut off in the", finish="length"), Say("long " * 600)], ids=range(3))
def test_an_unsound_summary_moves_nothing_and_goes_to_the_dlq(start, model, answer):
    driver = start(**SMALL)
    model.respond = lambda request: answer if is_summary_call(request) else Say("Fine, thank you very much.")
    driver.chat(9)
    assert driver.conversation()["summary"] is None
    assert driver.receipt()["kept"] == [[1, 8]]
    assert set(dead_codes(driver.stack)) == {"summary.unsound"}


def test_a_retryable_failure_is_redelivered_and_a_permanent_one_is_not(start, model):
    driver = start(**SMALL)
    model.script(Fail("throttled"), Fail("throttled"), Say("Landed"), Fail("no_credit"), model="light")
    driver.chat(6)
    assert (driver.conversation()["summary"], dead_codes(driver.stack)) == ("Landed", [])
    driver.chat(5)
    assert (len(summary_calls(model)), dead_codes(driver.stack)) == (4, ["model.misconfigured"])


def test_a_job_delivered_again_late_or_after_a_delete_changes_nothing(start, model):
    driver = start(**SMALL)
    driver.chat(12)
    sent = folds_sent(driver.stack)
    assert [json.loads(body)["work"]["summary"] for body in sent] == [5, 10]
    assert "weather" not in str(sent)

    def redeliver():
        for body in reversed(sent):
            driver.stack.client("sqs").send_message(
                QueueUrl=driver.stack.outputs["SummaryQueueUrl"],
                MessageBody=body,
                MessageGroupId="g",
                MessageDeduplicationId=str(hash(body)),
            )
        driver.stack.drain()

    summary = driver.conversation()["summary"]
    redeliver()
    assert (driver.conversation()["summary"], len(summary_calls(model))) == (summary, 2)
    driver.ok("DELETE", "/conversations/s")
    driver.stack.drain()
    redeliver()
    assert stored_items(driver.stack) == []


def test_a_summary_of_an_outdated_method_is_rebuilt_from_the_first_turn(start, model, monkeypatch):
    driver = start(**SMALL)
    driver.chat(9)
    monkeypatch.setattr(summary_store, "SUMMARY_VERSION", folding.SUMMARY_VERSION + 1)
    driver.chat(2)
    assert "conversation_summary" not in summary_calls(model)[1].text
    assert summary_calls(model)[1].text.count("Message 0 ") == 2


def test_a_full_backlog_defers_summaries_and_never_chat(start):
    driver = start(parameters={"MaxSummaryBacklog": 1}, **SMALL)
    queue = driver.stack.outputs["SummaryQueueUrl"]
    driver.stack.client("sqs").send_message(
        QueueUrl=queue, MessageBody="{}", MessageGroupId="g", MessageDeduplicationId="d"
    )
    driver.chat(8, drain=False)
    assert (folds_sent(driver.stack), driver.conversation()["pending_jobs"]) == ([], 1)

    # The session goes quiet, and no later turn asks again.
    driver.stack.drain()
    assert (bool(driver.conversation()["summary"]), driver.conversation()["pending_jobs"]) == (True, 0)
    assert len(folds_sent(driver.stack)) == 1


@pytest.mark.parametrize("index_lags", [False, True])
def test_recall_finds_an_old_message_whether_or_not_it_is_indexed(start, model, index_lags):
    driver = start(**SMALL)
    driver.say("My order number is ZX-48213, for the blue kettle.")
    driver.chat(70, drain=not index_lags)
    driver.stack.record()
    driver.say("What was the order number of my kettle?")
    assert "My order number is ZX-48213, for the blue kettle." in model.requests[-1].text
    assert driver.receipt()["recalled"][0]["turn"] == 1
    assert index_lags or len(table_calls(driver.stack)) == 5


@pytest.mark.parametrize("failure", ["no_credit", "throttled"])
def test_a_dead_job_is_no_longer_pending_and_a_deletion_asks_anew(start, model, failure):
    driver = start(**SMALL)
    model.respond = lambda request: Fail(failure) if is_summary_call(request) else Say("Fine, thank you very much.")
    driver.chat(6, drain=False)
    assert driver.conversation()["pending_jobs"] == 1
    driver.stack.drain()
    assert (len(dead_codes(driver.stack)), driver.conversation()["pending_jobs"]) == (1, 0)
    driver.ok("DELETE", f"/conversations/s/items/{driver.items()[0]['id']}")
    assert driver.conversation()["pending_jobs"] == 1


def test_a_job_whose_last_try_crashes_is_pending_only_until_that_trys_deadline(start, monkeypatch):
    driver = start(**SMALL)
    driver.chat(6, drain=False)
    body = folds_sent(driver.stack)[0]
    monkeypatch.setattr(summaries, "summarize", lambda _: sys.exit())
    event = {"Records": [{"messageId": "m", "body": body, "attributes": {"ApproximateReceiveCount": "5"}}]}
    services = Services(Settings(driver.stack.environment("summarizer")))
    for millis_left, pending in ((60_000, 1), (0, 0)):
        context = SimpleNamespace(aws_request_id="r", get_remaining_time_in_millis=lambda left=millis_left: left)
        with pytest.raises(SystemExit):
            create_handler(services)(event, context)
        assert driver.conversation()["pending_jobs"] == pending


@pytest.mark.parametrize(("calls", "exchanges", "words"), [(9, 3, 20), (20, 1, 20), (1, 5, 400), (1, 30, 400)])
def test_imports_of_any_size_leave_the_next_prompt_no_gap(start, calls, exchanges, words):
    driver = start(max_context_tokens=4_000, **SMALL)
    session = driver.ok("POST", "/conversations", {})["id"]
    items = [{"role": role, "content": "word " * words} for _ in range(exchanges) for role in ("user", "assistant")]
    for _ in range(calls):
        driver.ok("POST", f"/conversations/{session}/items", {"items": items})
    driver.stack.drain()
    assert driver.conversation(session)["pending_jobs"] == 0
    assert [drop["reason"] for drop in driver.preview("And now?", session)["receipt"]["dropped"]] == ["summarized"]


@pytest.mark.parametrize("turns", [6, 8], ids=["landed", "in_use"])
def test_a_summary_outlasts_turns_under_a_profile_that_makes_none(make_stack, make_config, turns):
    config = make_config(**SMALL)
    config["profiles"]["full"] = {"model": "main", "mode": "full"}
    driver = Driver(make_stack(config, background=False))
    driver.chat(turns)
    summary = driver.conversation()["summary"]
    driver.chat(12, model="full")
    assert (driver.conversation()["summary"], driver.conversation()["pending_jobs"]) == (summary, 0)
    assert summary in driver.preview("And now?")["messages"][0]["content"]


def test_a_branch_resumed_without_summaries_gets_back_the_one_that_a_deletion_dropped(make_stack, make_config):
    config = make_config(**SMALL)
    config["profiles"]["full"] = {"model": "main", "mode": "full"}
    driver = Driver(make_stack(config, background=False))
    driver.chat(1)
    first = driver.receipt()["id"]
    driver.chat(7)
    last = driver.receipt()["id"]
    driver.ok("POST", "/responses", {"model": "default", "input": "Aside", "previous_response_id": first})
    driver.ok("DELETE", f"/conversations/s/items/{driver.items()[0]['id']}")
    driver.ok("POST", "/responses", {"model": "full", "input": "Back", "previous_response_id": last})
    driver.stack.drain()
    assert (bool(driver.conversation()["summary"]), driver.conversation()["pending_jobs"]) == (True, 0)


@pytest.mark.parametrize("cause", ["late", "deletion"])
def test_a_summary_that_cannot_move_the_window_is_followed_by_one_that_can(start, cause):
    driver = start(**SMALL)
    if cause == "late":
        driver.chat(12, drain=False)
    else:
        driver.chat(6)
        driver.ok("DELETE", f"/responses/{driver.receipt()['id']}")
    driver.stack.drain()
    for _ in range(10):
        driver.chat(1)
        assert "summary_pending" not in str(driver.receipt()["dropped"])
    assert driver.receipt()["summary_through"]
