"""Refused content never sticks, wherever it stands, and nothing else is lost with it."""

import pytest

from context_mode.service.answering import Inquiry
from context_mode_devkit.scripted import Fail, Say
from tests.service.driver import Driver, is_summary_call

POISON = "the forbidden zebra"
FILTERED = Say("Sorry, I can't.", finish="content_filter")


def refusing(model, step=None, summary="A chat."):
    def respond(request):
        if is_summary_call(request):
            return Say(summary)
        return (step or Fail("refused")) if POISON in request.text else Say("Fine")

    model.respond = respond


def calls_of_a_turn(driver, model, question="And now?"):
    before = len(model.requests)
    driver.say(question)
    return len(model.requests) - before


def refused(receipt):
    return [(drop["what"], drop.get("turns")) for drop in receipt["dropped"] if drop["reason"] == "refused"]


def test_a_filtered_reply_stays_readable_and_leaves_later_prompts(start, model):
    driver = start()
    model.script(Say(POISON, finish="content_filter"))
    driver.say("Tell me.")
    refusing(model)
    assert calls_of_a_turn(driver, model) == 1
    assert "Tell me." in model.requests[-1].text
    assert driver.texts()[1] == POISON
    assert refused(driver.receipt()) == [("message", [1, 1])]


@pytest.mark.parametrize("fields", [{}, {"pinned": True}], ids=["window", "pin"])
def test_a_stored_message_is_found_and_only_it_goes(start, model, fields):
    driver = start(mode="window", window_size=2, summary_threshold=4, summarize=False)
    driver.say({"role": "user", "content": POISON, **fields})
    driver.chat(5 if fields else 2)
    refusing(model)
    assert calls_of_a_turn(driver, model) > 1
    assert "Message 1 is" in model.requests[-1].text or "Message 4 is" in model.requests[-1].text
    assert [turns for _, turns in refused(driver.receipt())] == [[1, 1]]
    assert calls_of_a_turn(driver, model) == 1
    assert driver.texts()[0] == POISON


def test_a_stored_system_message_goes_only_when_the_request_did_not_send_it(start, model):
    driver, rule = start(), {"role": "system", "content": POISON}
    driver.say(rule, "Hello")
    refusing(model)
    assert driver.send(rule, "And now?").status == 400
    driver.say("And now?")
    assert (driver.receipt()["kept"], refused(driver.receipt())) == ([[1, 1]], [("message", [1, 1])])


def test_a_refused_result_leaves_its_tool_loop(start, model):
    driver, tools = start("bedrock"), [{"type": "function", "function": {"name": "look"}}]
    model.script(Say("", [("look", {})]), Say("", [("look", {})]))
    reply = driver.say("Go", tools=tools)
    reply = driver.say({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": POISON}, tools=tools)
    refusing(model, Fail("filtered"))
    driver.say({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Second"}, tools=tools)
    assert "Second" in model.requests[-1].text
    assert refused(driver.receipt()) == [("message", [2, 2])]


def test_a_refused_fact_leaves_the_others(start, model):
    driver = start(user="ada", memory_tokens=200)
    for fact in ("Likes tea.", POISON):
        driver.ok("POST", "/memories", {"text": fact})
    refusing(model)
    driver.say("Hello")
    assert calls_of_a_turn(driver, model) == 1
    assert "Likes tea." in model.requests[-1].text
    assert refused(driver.receipt()) == [("memory", None)]


def test_blocked_input_stays_readable_and_leaves_later_prompts(start, model, provider):
    driver = start(provider)
    refusing(model, Say("", finish="content_filter"))
    driver.say(POISON)
    assert calls_of_a_turn(driver, model) == 1
    assert driver.texts()[0] == POISON


def test_a_streamed_block_for_stored_content_spares_the_input_and_the_next_turn_works(start, model):
    driver = start("bedrock")
    driver.say(POISON)
    refusing(model, FILTERED)
    for question in ("First", "Second"):
        assert driver.send(question, stream=True).status == 200
    assert driver.say("Third")["content"] == "Fine"
    assert "Second" in model.requests[-1].text


def test_a_refused_message_is_kept_from_the_summary(start, model):
    driver = start(mode="window", window_size=2, summary_threshold=4)
    driver.say(POISON)
    refusing(model)
    driver.chat(6)
    assert driver.receipt()["summary_through"]
    assert POISON not in driver.conversation()["summary"]
    assert not any(POISON in request.text for request in model.requests if is_summary_call(request))


def test_a_summary_loses_only_its_refused_sentence(start, model):
    driver = start(mode="window", window_size=2, summary_threshold=4, summary_tokens=40)
    refusing(model, summary=f"Ada likes tea. She met {POISON}. It rains.")
    for number in range(6):
        driver.say(f"Message {number}. " + "It goes on and on. " * 20)
        driver.stack.drain("summarizer")
    assert calls_of_a_turn(driver, model) == 1
    assert "Ada likes tea. It rains." in model.requests[-1].text
    assert refused(driver.receipt()) == [("summary", None)]


def test_a_recalled_message_is_not_recalled_again(start, model):
    driver = start(window_size=1, summary_threshold=2, summarize=False)
    driver.say(f"In Nairobi I saw {POISON}.")
    driver.chat(5)
    refusing(model)
    assert calls_of_a_turn(driver, model, "What did I see in Nairobi?") > 1
    assert refused(driver.receipt()) == [("message", [1, 1])]
    assert calls_of_a_turn(driver, model, "What did I see in Nairobi?") == 1


def test_a_filter_that_answers_in_place_of_refusing_is_healed_by_the_second_turn(start, model):
    driver = start()
    refusing(model, FILTERED)
    driver.say("My name is Ada.")
    assert driver.say(POISON)["content"] == FILTERED.text
    assert driver.say("Who am I?")["content"] == "Fine"
    assert "My name is Ada." in model.requests[-1].text
    assert calls_of_a_turn(driver, model) == 1


@pytest.mark.parametrize("passing", [False, True], ids=["the input", "a refusal that doesn't recur"])
def test_nothing_is_marked_for(start, model, passing):
    driver = start()
    driver.chat(2)
    if passing:
        model.script(Fail("refused"))
    else:
        refusing(model)
    assert driver.send(POISON).status == 400
    driver.say("And now?")
    assert (driver.receipt()["kept"], driver.receipt()["dropped"]) == ([[1, 2]], [])


def test_a_message_that_is_refused_only_with_one_question_comes_back(start, model):
    driver = start()
    driver.say(POISON)
    model.respond = lambda request: Fail("refused") if request.text.count(POISON) > 1 else Say("Fine")
    driver.say({"role": "user", "content": POISON, "ephemeral": True}, "Again")
    driver.say("And now?")
    assert POISON in model.requests[-1].text


def test_a_prompt_refused_for_its_size_in_no_telling_words_is_halved(start, model):
    driver = start(mode="full")
    driver.chat(8)
    model.respond = lambda request: Fail("refused") if request.text.count("weather") > 6 else Say("Fine")
    driver.say("And now?")
    assert (driver.receipt()["window"]["cause"], refused(driver.receipt())) == ("overflow", [])
    assert calls_of_a_turn(driver, model) == 1


@pytest.mark.parametrize("culprits", [{"7"}, {"0", "31"}, set(map(str, range(0, 32, 2)))], ids=len)
def test_an_inquiry_clears_the_prompt_and_is_certain_only_of_culprits(culprits):
    inquiry = Inquiry(lambda pieces, harmless: not culprits.isdisjoint(pieces), until=float("inf"))
    assert inquiry.blames([str(n) for n in range(32)])
    assert set(inquiry.certain) <= culprits <= {*inquiry.certain, *inquiry.doubtful}
    assert inquiry.certain
    assert len(culprits) > 2 or not inquiry.doubtful
    assert inquiry.probes <= 42


def test_a_refused_question_that_the_client_keeps_in_its_history_does_not_fail_the_next(start, model):
    driver = start()
    refusing(model)
    history = ["Hello", driver.say("Hello"), POISON]
    assert [driver.send(*history).status, driver.send(POISON, "Not history").status] == [400, 400]
    for question in ("First", "Second"):
        history += [question, driver.say(*history, question)]
        assert refused(driver.receipt()) == [("message", [2, 2])]
    assert driver.texts()[2:] == [POISON, "First", "Fine", "Second", "Fine"]
    assert calls_of_a_turn(driver, model) == 1


def test_a_guardrail_reads_an_edit_further_up_and_nothing_that_it_has_read(make_stack, make_config, model):
    config = make_config("bedrock")
    config["models"]["main"]["extra_body"] = {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}}
    driver = Driver(make_stack(config, background=False))
    first, second = driver.say("One"), driver.say("Two")
    driver.say("Edited", first, "Two", second, "Three")
    blocks = [block for message in model.requests[-1].body["messages"] for block in message["content"]]
    assert [block["guardContent"]["text"]["text"] for block in blocks if "guardContent" in block] == ["Edited", "Three"]
