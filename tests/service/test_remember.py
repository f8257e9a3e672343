"""User memory."""

import json

import pytest

from context_mode_devkit.scripted import Say
from tests.service.driver import Driver, is_summary_call
from tests.service.test_erase import expire
from tests.service.test_fold import dead_codes


def states(text, *replaces):
    return Say(f"```json\n{json.dumps({'facts': [{'text': text, 'replaces': replaces}]})}\n```")


def memories(driver):
    return [(fact["text"], fact["conversation_id"]) for fact in driver.ok("GET", "/memories")["data"]]


def test_a_fact_from_a_short_idle_session_reaches_that_users_other_sessions_only(start, model, provider):
    driver = start(provider, user="ada", memory_tokens=200)
    driver.say("I live in Oslo.")
    driver.say("Thanks.")
    assert driver.conversation()["pending_jobs"] == 1
    model.script(states("Lives in Oslo."), model="light")
    driver.stack.drain()
    assert len([request for request in model.requests if is_summary_call(request)]) == 1
    assert (memories(driver), driver.conversation()["pending_jobs"]) == ([("Lives in Oslo.", "s")], 0)

    other_tenant = Driver(driver.stack, driver.stack.create_key("other"), user="ada")
    for caller in (driver, Driver(driver.stack, user="bob"), Driver(driver.stack), other_tenant):
        caller.say("Where do I live?", session="t")
        assert ("Oslo" in model.requests[-1].text) == (caller is driver)


def test_a_newer_fact_replaces_the_one_it_contradicts_and_an_older_one_does_not(start, model):
    driver = start(user="ada", memory_tokens=200)
    model.script(states("Lives in Oslo."), states("Lives in Rome.", 1), states("Lives in Bonn.", 1), model="light")
    for session, created_at in (("s", 2_000), ("t", 3_000), ("u", 1_000)):
        driver.say({"role": "user", "content": "I have moved.", "created_at": created_at}, session=session)
        driver.stack.drain()
    assert memories(driver) == [("Lives in Rome.", "t")]


def test_a_fact_outlives_its_sessions_expiry_until_it_is_deleted(start, model):
    driver = start(user="ada", memory_tokens=200)
    model.script(states("Lives in Oslo."), model="light")
    driver.chat(1)
    expire(driver.stack)
    driver.stack.drain()
    [fact] = driver.ok("GET", "/memories")["data"]
    assert Driver(driver.stack, user="bob").call("DELETE", f"/memories/{fact['id']}").status == 404
    driver.ok("DELETE", f"/memories/{fact['id']}")
    assert memories(driver) == []


def test_a_session_deleted_during_extraction_leaves_no_fact(start, model):
    driver = start(user="ada", memory_tokens=200)
    driver.say("I live in Oslo.")
    model.respond = lambda _: driver.ok("DELETE", "/conversations/s") and states("Lives in Oslo.")
    driver.stack.drain("summarizer")
    assert is_summary_call(model.requests[-1])
    assert memories(driver) == []


def test_an_answer_that_is_not_the_json_asked_for_goes_to_the_dlq(start, model):
    driver = start(user="ada", memory_tokens=200)
    driver.chat(1)
    assert (memories(driver), dead_codes(driver.stack, "MemoryDlqUrl")) == ([], ["memory.unsound"])
    assert driver.conversation()["pending_jobs"] == 0
    driver.say("I live in Oslo.")
    assert driver.conversation()["pending_jobs"] == 1


def test_memory_is_off_unless_set(start, model):
    driver = start(user="ada")
    driver.chat(1)
    assert (memories(driver), len(model.requests)) == ([], 1)


def test_memory_shows_as_soon_as_a_session_switches_to_a_profile_that_has_it(make_stack, make_config, model):
    config = make_config(memory_tokens=200)
    config["profiles"]["plain"] = {"model": "main"}
    driver = Driver(make_stack(config, background=False), user="ada")
    model.script(Say("Noted."), states("Lives in Oslo."))
    driver.chat(1)
    driver.say("Hello", session="t", model="plain")
    driver.say("Where do I live?", session="t")
    assert ["Oslo" in request.text for request in model.requests[-2:]] == [False, True]


@pytest.mark.parametrize("moment", ["model", "write"])
def test_words_that_are_edited_during_extraction_leave_no_fact(start, model, moment):
    driver = start(user="ada", memory_tokens=200)
    driver.say("I live in Oslo.")
    edits = ["I live in [removed]."]

    def edit():
        if edits:
            driver.say(edits.pop(), headers={"X-Session-History": "full"})

    def respond(request):
        if not is_summary_call(request):
            return Say("Noted.")
        if moment == "model":
            edit()
        return states("Lives in Oslo." if "in Oslo" in request.text else "Lives somewhere.")

    model.respond = respond
    driver.stack.aws_fault = lambda call: (
        edit() if "Transact" in call.operation and "MEMORY" in str(call.request) else None
    )
    driver.stack.drain()
    assert (edits, memories(driver), driver.conversation()["pending_jobs"]) == ([], [("Lives somewhere.", "s")], 0)
