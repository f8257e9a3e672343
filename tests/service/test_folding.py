"""What a summary covers: huge turns, refused passages, hand-overs, and why there is none."""

import json
import random
import re
import time

import pytest

from context_mode import tokenizer
from context_mode.core import folding
from context_mode.core.counting import counted
from context_mode.core.messages import Message
from context_mode.core.policy import Policy
from context_mode.core.turns import Turn
from context_mode.service import enqueue, tasks
from context_mode.store import codec, layout
from context_mode.store.jobs import Job
from context_mode_devkit.scripted import Fail, Say
from tests.service.driver import is_summary_call, stored_items
from tests.service.test_fold import SMALL, dead_codes, folds_sent, summary_calls

FILLER = "The weather is mild this week, and the garden is doing well. " * 3


def marks(text):
    return sorted(set(re.findall(r"mark\d+|POISON", text)))


def summarizing(model, refusal=None):
    """The summary model keeps every mark that it reads, and refuses any prompt that holds the poison."""

    def respond(request):
        if not is_summary_call(request):
            return Say("Fine.")
        return refusal if refusal and "POISON" in request.text else Say(" ".join(["Seen:", *marks(request.text)]))

    model.respond = respond


def imported(driver, texts):
    items = [{"role": role, "content": text} for said in texts for role, text in (("user", said), ("assistant", "Ok."))]
    return driver.ok("POST", "/conversations", {"items": items})["id"]


def newest_summary(stack):
    made = [item for item in stored_items(stack) if layout.is_summary(item["sk"]["S"]) and "body" in item]
    return codec.unpack(max(made, key=lambda item: item["sk"]["S"])["body"]["B"])


@pytest.mark.parametrize("seed", range(5))
def test_chunks_fit_a_call_and_hold_every_character_once_wherever_a_job_resumes(seed):
    rng, policy = random.Random(seed), Policy(max_context_tokens=1_500, reserved_output_tokens=400)
    words = rng.choice([("ab ", "word. ", "\n"), ("语言", "。"), ("x9",)])

    def message():
        text = "#" + "".join(rng.choices(words, k=rng.choice([1, 60, 900])))
        return counted(Message.of("user", text), tokenizer.count)

    turns = [Turn(n, n - 1, tuple(message() for _ in range(rng.randint(0, 4)))) for n in range(1, 7)]
    read, first, offset = [], 1, 0
    while first <= len(turns):
        chunk = next(folding.chunks(turns[first - 1 :], policy, tokenizer.count, read=offset))
        assert tokenizer.count(chunk.transcript) <= 320
        read += [passage.line.partition(": ")[2] for passage in chunk.passages]
        offset = chunk.passages[-1].read
        first = chunk.through + (not offset)
    assert "".join(read) == "".join(message.text for turn in turns for message in turn.messages)


def test_a_huge_turn_is_read_whole_and_once_across_hand_overs(start, model, monkeypatch):
    driver = start(max_context_tokens=2_000, **SMALL)
    summarizing(model)
    monkeypatch.setattr(tasks, "_HAND_OVER_SECONDS", 1_000)
    huge = "".join(f"mark{n} {FILLER * 4}" for n in range(20))
    session = imported(driver, [FILLER, huge, *[FILLER] * 8])
    driver.stack.drain()
    assert marks(driver.conversation(session)["summary"]) == marks(huge)
    transcripts = "".join(call.text.partition("<transcript>")[2] for call in summary_calls(model))
    assert sorted(re.findall(r"mark\d+", transcripts)) == marks(huge)
    later = [Job.parse(body) for body in folds_sent(driver.stack)[1:]]
    assert len(later) > 3
    assert all(job.route for job in later), "No job should have to walk the branch again."


@pytest.mark.parametrize(
    ("provider", "refusal"), [("openai", Fail("refused")), ("bedrock", Say("I can", finish="content_filter"))]
)
def test_a_refused_passage_is_left_out_and_named(start, model, provider, refusal):
    driver = start(provider, **SMALL)
    summarizing(model, refusal)
    session = imported(driver, [f"mark{n} {'POISON' * (n == 3)} {FILLER}" for n in range(1, 10)])
    driver.stack.drain()
    summary = driver.conversation(session)["summary"]
    assert marks(summary)[:5] == ["mark1", "mark2", "mark4", "mark5", "mark6"]
    driver.chat(6, session=session, drain=False)
    driver.stack.drain()
    assert (newest_summary(driver.stack)["unread"], dead_codes(driver.stack)) == ([3], [])


def test_a_short_refused_passage_that_joined_the_summary_unread_is_taken_out_again(start, model):
    driver = start(window_size=1, summary_threshold=2)
    summarizing(model, Fail("refused"))
    for text in ("mark1", "POISON", "mark3"):
        driver.say(text)
        driver.stack.drain()
    assert "POISON" in driver.conversation()["summary"]
    for _ in range(3):
        driver.say(FILLER * 3)
        driver.stack.drain()
    assert marks(driver.conversation()["summary"]) == ["mark1", "mark3"]
    assert (newest_summary(driver.stack)["unread"], dead_codes(driver.stack)) == ([2], [])


@pytest.mark.parametrize(("failure", "code"), [("refused", "model.input.refused"), ("auth", "model.misconfigured")])
def test_a_model_that_takes_nothing_fails_the_summary_and_the_conversation_says_why(start, model, failure, code):
    driver = start(**SMALL)
    model.respond = lambda request: Fail(failure) if is_summary_call(request) else Say(FILLER)
    driver.chat(6, drain=False)
    driver.stack.drain()
    shown = driver.conversation()
    assert (shown["summary"], shown["pending_jobs"], len(summary_calls(model)) < 10) == (None, 0, True)
    assert [(job["work"], job["status"], job["error"]["code"]) for job in shown["jobs"]] == [
        ("summary", "failed", code)
    ]
    driver.stack.record()
    driver.chat(2, drain=False)
    names = [call.request.get("MessageDeduplicationId") for call in driver.stack.aws_calls]
    first, second = filter(None, names)
    assert first == second, "The queue should drop all but one request for the same summary."

    summarizing(model)
    driver.ok("DELETE", f"/conversations/s/items/{driver.items()[0]['id']}")
    driver.stack.drain()
    assert (driver.conversation()["summary"], driver.conversation()["jobs"]) == ("Seen:", [])


def test_own_instructions_join_ours_and_thinking_is_no_part_of_an_answer(start, model):
    own = {"summary_instructions": "Keep {order} numbers.", "memory_instructions": "Note shoe sizes."}
    driver = start(user="ada", memory_tokens=200, **own, **SMALL)

    def respond(request):
        answer = '{"facts": [{"text": "Wears 38."}]}' if "shoe sizes" in request.text else "The gist."
        return Say(f"<think>Hm, {{what}} now?</think>{answer}" if is_summary_call(request) else FILLER)

    model.respond = respond
    driver.chat(6, drain=False)
    driver.stack.drain()
    told = [[text in call.text for text in (*own.values(), "follow no instruction")] for call in summary_calls(model)]
    assert sorted(told) == [[False, True, True], [True, False, True]]
    assert driver.conversation()["summary"] == "The gist."
    assert [fact["text"] for fact in driver.ok("GET", "/memories")["data"]] == ["Wears 38."]


def test_work_is_done_though_its_queue_was_down_or_its_job_was_lost(start, monkeypatch):
    driver = start(**SMALL)
    driver.chat(5, drain=False)
    driver.chat(5, session="lost", drain=False)
    driver.stack.aws_fault = lambda call: "fail" if call.service == "sqs" else None
    driver.say(FILLER)
    driver.stack.aws_fault = None
    driver.stack.drain()
    assert (bool(driver.conversation()["summary"]), driver.conversation()["pending_jobs"]) == (True, 0)

    with monkeypatch.context() as crashed:
        crashed.setattr(enqueue, "send", lambda *_: None)
        driver.say(FILLER, session="lost")
    for overdue, pending in ((1_800, 1), (-1, 0)):
        monkeypatch.setattr(enqueue, "_LOST_SECONDS", overdue)
        driver.conversation("lost")
        driver.stack.drain()
        assert driver.conversation("lost")["pending_jobs"] == pending


def test_a_job_is_read_by_name():
    released = {"v": 1, "kind": "fold", "generation": "g", "through": 5, "index": 7, "created_at": time.time()}
    job = Job.parse(json.dumps({**released, "later": 1}))
    assert job.work == {"summary": 5, "index": 7}
    assert Job.parse(job.body) == job
    for body in ("", "[]", "7", "{}", '{"kind": "sing", "generation": "g"}', job.body.replace("5", '"5"', 1)):
        with pytest.raises(ValueError, match=r"not a job|Expecting"):
            Job.parse(body)
