"""What is charged to whom, and the report of it."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from context_mode.access.callers import Caller, Owner
from context_mode.service import usage
from context_mode.store.usage import DAY, Ledger, Payer, Used
from context_mode_devkit.scripted import Cut, Say
from tests.service.driver import Driver, is_summary_call, stored_items
from tests.service.test_fold import SMALL, dead_codes, summary_calls


def rows(driver, query=""):
    return driver.ok("GET", f"/usage{query}")["data"]


def total(driver, name):
    return sum(row[name] for row in rows(driver))


def everything(stack):
    return stack.client("dynamodb").scan(TableName=stack.outputs["TableName"])["Items"]


def next_day(stack):
    """Whatever expires at midnight has expired."""
    for item in everything(stack):
        if int(item.get("expires", {}).get("N", 0)) == (usage.today() + 1) * DAY:
            stack.table().update((item["pk"]["S"], item["sk"]["S"]), "SET expires = :t", t=int(time.time()) - 5)


def test_usage_is_the_users_or_the_tenants_and_outlives_chats_and_users(start, model):
    tenant = start(**SMALL)
    ada, bob = Driver(tenant.stack, user="ada"), Driver(tenant.stack, user="bob")
    told = [ada.send("Tell me of the weather. " * 9).json()["usage"] for _ in range(6)]
    bob.say("Hi")
    bob.say("Hi", model="stateless")
    tenant.say("Hi")
    tenant.stack.drain()
    assert total(ada, "turns") == 6
    assert total(ada, "input_tokens") == sum(each["prompt_tokens"] for each in told)
    assert total(ada, "output_tokens") == sum(each["completion_tokens"] for each in told)
    assert total(ada, "background_input_tokens") == total(tenant, "background_input_tokens") > 0
    assert {row["profile"] for row in rows(bob)} == {"default", "stateless"}
    assert total(tenant, "turns") == 9
    stranger = tenant.stack.create_key("other")
    assert rows(Driver(tenant.stack, stranger)) == rows(Driver(tenant.stack, stranger, "ada")) == []

    before, own = rows(tenant), rows(ada)
    ada.ok("DELETE", "/conversations/s")
    tenant.stack.drain()
    assert rows(ada) == own
    ada.ok("DELETE", "/users/me")
    tenant.stack.drain()
    assert (rows(ada), rows(tenant)) == ([], before)
    assert Payer.of(Caller(Owner("default", "ada"), "")).user not in str(everything(tenant.stack))


def test_a_lost_acknowledgement_or_a_replay_counts_nothing_twice(start):
    stack = start().stack
    driver = Driver(stack, stack.create_key("acme", daily_tokens=10_000), "ada")

    def is_charge(call):
        return call.operation == "UpdateItem" and call.request["Key"]["pk"]["S"].startswith(("USAGE#", "QUOTA#"))

    stack.aws_fault = lambda call: "lose_ack" if is_charge(call) and call.attempt == 1 else None
    told = [driver.send("Hi", headers={"Idempotency-Key": "once"}).json()["usage"] for _ in range(2)]
    assert len([call for call in stack.aws_calls if is_charge(call)]) == 4
    assert (total(driver, "turns"), total(driver, "input_tokens")) == (1, told[0]["prompt_tokens"])
    assert [int(item["spent"]["N"]) for item in everything(stack) if "spent" in item] == [told[0]["total_tokens"]]


def test_a_reply_that_breaks_off_is_charged(start, model):
    stack = start().stack
    driver = Driver(stack, stack.create_key("acme", daily_tokens=50))
    model.script(Cut(after_chunks=60))
    driver.send("word " * 80, stream=True)
    assert (driver.send("Again").status, total(driver, "turns")) == (429, 0)


def test_background_work_stops_at_the_quota_of_whoever_caused_it_and_goes_on_the_next_day(start, model):
    free = start(max_context_tokens=2_000, **SMALL)
    stack = free.stack
    ada = Driver(stack, stack.create_key("acme", user_daily_tokens=1_500), "ada")
    model.respond = lambda request: Say("The gist." if is_summary_call(request) else "Fine.")
    items = [{"role": role, "content": "word " * 300} for _ in range(6) for role in ("user", "assistant")]
    session = ada.ok("POST", "/conversations", {"items": items})["id"]
    stack.drain()
    calls, shown = len(summary_calls(model)), ada.conversation(session)
    assert [(job["status"], job["error"]["code"]) for job in shown["jobs"]] == [("waiting", "quota.exceeded")]
    assert (shown["pending_jobs"], dead_codes(stack)) == (1, [])
    assert 1_500 <= total(ada, "background_input_tokens") + total(ada, "background_output_tokens") < 2_500

    # Deleting is never refused, and buys no summary. Nobody else's work waits.
    for item in ada.items(session)[:2]:
        ada.ok("DELETE", f"/conversations/{session}/items/{item['id']}")
        stack.drain()
    assert len(summary_calls(model)) == calls
    other = free.ok("POST", "/conversations", {"items": items})["id"]
    stack.drain()
    assert free.conversation(other)["summary"] == "The gist."

    for _ in range(4):
        next_day(stack)
        stack.drain()
    assert (ada.conversation(session)["summary"], ada.conversation(session)["jobs"]) == ("The gist.", [])
    assert [item for item in stored_items(stack) if "job" in item] == []


def test_a_report_covers_the_days_asked_for_and_sums_a_past_day_once(start, monkeypatch):
    driver = start()
    ledger, today = Ledger(driver.stack.table()), usage.today()
    for ago in (2, 3, 29, 45):
        for number in range(4):
            payer = Payer.of(Caller(Owner("default", f"u{number}" if number % 2 else ""), ""))
            ledger.add(payer, Used(today - ago, "pro", turns=1, cached_tokens=ago))

    def day(ago):
        return (datetime.fromtimestamp(today * DAY, UTC) - timedelta(ago)).date().isoformat()

    def shown(query=""):
        return [(row["day"], row["turns"], row["cached_tokens"]) for row in rows(driver, query)]

    assert shown(f"?start={day(3)}&end={day(3)}") == [(day(3), 4, 12)]
    assert shown(f"?end={day(2)}") == [(day(ago), 4, 4 * ago) for ago in (2, 3, 29)]
    driver.stack.record()
    assert len(shown(f"?end={day(2)}")) == 3
    assert len([call for call in driver.stack.aws_calls if "USAGE#" in json.dumps(call.request)]) == 1
    assert [row["turns"] for row in rows(Driver(driver.stack, user="u1"), "?start=2020-01-01")] == [1] * 4

    monkeypatch.setattr(usage, "_PAGE_SECONDS", -1)
    page = driver.ok("GET", "/usage")
    assert ([row["day"] for row in page["data"]], page["has_more"]) == ([day(2)], True)
    for query, param in (
        ("start=today", "start"),
        ("end=2027-02-30", "end"),
        (f"start={day(1)}&end={day(2)}", "start"),
    ):
        answer = driver.call("GET", f"/usage?{query}")
        assert (answer.status, answer.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("user", ["", "ada"])
def test_a_charge_is_one_write_of_one_unit_and_no_item_takes_all_of_a_tenants(start, user):
    stack = start().stack
    ledger, payer = Ledger(stack.table()), Payer.of(Caller(Owner("acme", user), ""))
    used = Used(usage.today(), "", *[10**9] * 6)
    for number in range(20):
        ledger.add(payer, replace(used, profile=f"a-profile-with-a-long-name-{number % 5}"))
    items = [item for item in everything(stack) if item["pk"]["S"].startswith("USAGE#")]
    assert max(sum(len(name) + len(*value.values()) for name, value in item.items()) for item in items) <= 1_024
    assert len(items) == 1 if user else len(items) > 10
