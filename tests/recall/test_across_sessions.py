"""Recall and search over an owner's sessions, through the stack."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from context_mode.recall.segment import WORDS
from context_mode.service.indexing import index_words
from context_mode.service.wiring import Services
from context_mode.settings import Settings
from context_mode.store import index, sealed
from tests.access.conftest import running_issuer
from tests.recall.sessions import filler
from tests.recall.stored import index_holds, index_items, index_objects
from tests.service.driver import Driver, stored_items

FACT = "My whippet is called Zanzibar"
QUESTION = "What is my whippet called?"


def told(driver, session, *texts):
    items = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    driver.ok("POST", "/conversations", {"id": session, "items": items})
    driver.stack.drain()


def found(driver, text):
    return [(each["id"], each["snippet"]) for each in driver.ok("GET", f"/conversations?q={text}")["data"]]


def prompt_for(driver, model, text, session):
    driver.say(text, session=session)
    return json.dumps([request for request in model.requests if request.model != "light"][-1].body)


@pytest.fixture
def small_shelves(monkeypatch):
    monkeypatch.setattr(index, "_MAX_RECENT", 2)
    monkeypatch.setattr(index, "_VOLUME_SESSIONS", 4)


def test_a_first_turn_recalls_from_the_same_user_alone_and_not_once_it_is_deleted(start, model):
    ana = start(user="ana", recall_scope="user")
    ana.say(FACT, session="old")
    ana.stack.drain()
    assert "Zanzibar" in prompt_for(ana, model, QUESTION, "new")
    assert ana.receipt("new")["recalled"][0]["session"] == "old"
    assert "Zanzibar" not in prompt_for(Driver(ana.stack, user="bob"), model, QUESTION, "new")

    tenant = Driver(ana.stack)
    told(tenant, "old", FACT)
    assert "Zanzibar" not in prompt_for(tenant, model, QUESTION, "new")

    ana.ok("DELETE", "/conversations/old")
    assert "Zanzibar" not in prompt_for(ana, model, QUESTION, "newer")


def test_by_default_other_sessions_are_searchable_and_not_recalled(start, model):
    ana = start(user="ana")
    ana.say(FACT, session="old")
    ana.stack.drain()
    assert "Zanzibar" not in prompt_for(ana, model, QUESTION, "new")
    assert found(ana, "zanzibar") == [("old", FACT)]
    assert found(Driver(ana.stack, user="bob"), "zanzibar") == []


def test_a_branch_that_was_left_is_neither_recalled_nor_found_even_before_the_index_knows(start, model):
    ana, full = start(user="ana", recall_scope="user"), {"X-Session-History": "full"}
    reply = ana.say("Hello", session="old")
    ana.say("Hello", reply, FACT, session="old", headers=full)
    ana.stack.drain()
    assert found(ana, "zanzibar")
    ana.say("Hello", reply, "My whippet is called Quill", session="old", headers=full)
    assert found(ana, "zanzibar") == []
    ana.stack.drain()
    prompt = prompt_for(ana, model, QUESTION, "new")
    assert "Quill" in prompt
    assert "Zanzibar" not in prompt


def test_sealed_volumes_keep_every_session_and_give_up_what_is_deleted(start, small_shelves):
    ana = start(user="ana")
    stack = ana.stack
    for n in range(9):
        told(ana, f"s{n}", f"Parcel P-{7000 + n} is late", f"Sorry about the {'gramophone' if n == 1 else 'delay'}")
    assert index_objects(stack)
    assert len(found(ana, "parcel")) == 9
    assert found(ana, "late parcel 7005")[0] == ("s5", "Parcel P-7005 is late")

    assert index_holds(stack, "gramophone") == 2
    ana.ok("DELETE", f"/conversations/s1/items/{ana.items('s1')[1]['id']}")
    ana.ok("DELETE", "/conversations/s2")
    assert found(ana, "gramophone") == found(ana, "7002") == []
    stack.drain()
    assert [index_holds(stack, word) for word in ("gramophone", "7002", "7001")] == [0, 0, 2]

    ana.ok("DELETE", "/users/me")
    stack.drain()
    assert index_objects(stack) == index_items(stack) == []


def test_a_preview_says_why_a_message_was_not_recalled(start):
    driver = start(window_size=2, summary_threshold=3, summarize=False, recall_tokens=100)
    long = "The dog show has many rules. " * 60
    texts = [FACT, "Noted.", *(f"Whippet number {n} is called something" for n in range(20)), "Hello", long]
    told(driver, "s", *texts, *(message.text for message in filler(12)), "Snow again", "Indeed")
    ids = [item["id"] for item in driver.items()]

    def why(place, question="Is my whippet called Zanzibar?", profile="default"):
        body = {"model": profile, "input": question, "explain": ids[place]}
        return driver.ok("POST", "/conversations/s/context", body)["explanation"]

    assert [why(0), why(19), why(36), why(-1)] == ["recalled", "outranked", "no_match", "in_prompt"]
    assert (why(0, profile="stateless"), why(0, "Thanks!")) == ("recall_off", "no_match")
    assert why(23, "What was my dog, and which whippet number is called something?") == "too_large"
    [excerpt] = [
        row for row in driver.preview("Which rules has the dog show?")["receipt"]["recalled"] if "excerpt" in row
    ]
    assert (excerpt["turn"], excerpt["position"]) == (12, 1)


def test_a_jwt_does_not_find_tool_results(start):
    call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c1", "output": "Risk: marzipan"}
    with running_issuer() as issuer:
        stack = start(parameters={"JwtIssuer": issuer.url, "JwtAudience": "web", "JwtTenant": "acme"}).stack
        server, browser = Driver(stack, stack.create_key("acme"), "ann"), Driver(stack, issuer.token())
        server.ok(
            "POST", "/conversations", {"id": "s", "items": [{"role": "user", "content": "My risk?"}, call, result]}
        )
        stack.drain()
        assert found(server, "marzipan risk") == [("s", "Risk: marzipan")]
        assert (found(browser, "marzipan"), found(browser, "marzipan risk")) == ([], [("s", "My risk?")])


@pytest.mark.parametrize("provider", ["openai", "bedrock"])
def test_meaning_finds_what_words_miss_and_an_outage_leaves_words(make_stack, make_config, model, provider):
    config = make_config(embedding_model="embedder", recall_scope="user")
    config["models"]["embedder"] = model.model_config(provider, "embedder")

    def embed(text):
        draw = random.Random("work" if "nurse" in text or "profession" in text else text)
        return [draw.gauss(0, 1) for _ in range(96)]

    model.embed = embed
    ana = Driver(make_stack(config, background=False), user="ana")
    told(ana, "old", FACT, *(message.text for message in filler(8)), "I am a nurse")
    [before] = ana.ok("GET", "/usage")["data"]
    assert "I am a nurse" in prompt_for(ana, model, "What is my profession?", "a")
    [after] = ana.ok("GET", "/usage")["data"]
    assert 4 <= after["background_input_tokens"] - before["background_input_tokens"] <= 8

    model.embed = lambda text: embed(text)[:32]  # Another size under the same name.
    assert "Zanzibar" in prompt_for(ana, model, QUESTION, "shorter")

    model.embed = lambda text: "not a vector"
    assert "Zanzibar" in prompt_for(ana, model, QUESTION, "b")
    assert ana.receipt("b")["not_recalled"]["without_embeddings"]

    model.embed = embed
    ana.ok("DELETE", "/users/me")
    ana.stack.drain()
    assert index_items(ana.stack) == []


def test_jobs_of_one_owner_that_run_at_once_lose_nothing(start, small_shelves):
    ana = start(user="ana")
    for n in range(8):
        ana.say(f"Parcel P-{7000 + n} is late", session=f"s{n}")
    services = Services(Settings(ana.stack.environment("summarizer")))
    heads = list(services.sessions.heads.by_id(next(i["pk"]["S"] for i in stored_items(ana.stack) if "gen" in i)))
    with ThreadPoolExecutor(8) as pool:
        reached = pool.map(lambda head: index_words(services, services.sessions.turns(head)), heads * 2)
        assert list(reached) == [1] * 16
    assert [index_holds(ana.stack, str(7000 + n)) for n in range(8)] == [2] * 8
    assert len(found(ana, "parcel")) == 8


def test_a_long_session_is_recalled_from_its_sealed_segments_which_an_instance_keeps(start, model, small_shelves):
    driver = start(window_size=2, summary_threshold=4, summarize=False)
    told(driver, "s", FACT, "Noted.")
    for _ in range(4):
        items = [{"role": message.role, "content": message.text} for message in filler(20)]
        driver.ok("POST", "/conversations/s/items", {"items": items})
        driver.stack.drain()
    for fetches in (True, False):
        driver.stack.record()
        assert "Zanzibar" in prompt_for(driver, model, QUESTION, "s")
        assert any((call.function, call.service) == ("chat", "s3") for call in driver.stack.aws_calls) == fetches


def test_a_new_instance_reads_sealed_segments_in_few_requests_and_later_only_what_it_lacks(start, monkeypatch):
    monkeypatch.setattr(index, "_MAX_RECENT", 1)
    monkeypatch.setattr(index, "_GROWTH", 0)
    monkeypatch.setattr(sealed, "_OBJECT_BYTES", 700)
    ana = start(user="ana")
    stack, reader = ana.stack, Services(Settings(ana.stack.environment("chat")))

    def add(numbers):
        for n in numbers:
            ana.ok("POST", "/conversations/s/items", {"items": [{"role": "user", "content": f"Parcel P-{7000 + n}"}]})
            stack.drain()

    def read():
        """The reader's segments, and the sizes of what it fetched."""
        [head] = reader.sessions.heads.by_id(next(i["pk"]["S"] for i in stored_items(stack) if "gen" in i))
        sizes, get = [], reader.blobs.get
        with patch.object(reader.blobs, "get", lambda *place: (data := get(*place), sizes.append(len(data)))[0]):
            segments, _ = reader.indexes.of_session(head, WORDS, head.hint.tip)
        return segments, sizes

    told(ana, "s", "Parcel P-7000")
    add(range(1, 6))
    segments, sizes = read()
    assert (len(segments), len(sizes), sum(sizes)) == (6, 2, sum(len(each.encode()) for each in segments))
    add([6])
    segments, sizes = read()
    assert (len(segments), sizes) == (7, [len(segments[-1].encode())])

    ana.ok("DELETE", f"/conversations/s/items/{ana.items('s')[1]['id']}")
    stack.drain()
    assert [index_holds(stack, str(7000 + n)) for n in range(7)] == [2, 0, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("question", ["What did we talk about last time?", "我们上次聊了什么"])
def test_last_time_is_the_users_latest_other_conversation(start, model, question):
    ana = start(user="ana", recall_scope="user")
    older = {"role": "user", "content": "Kayaks are fun", "created_at": 1_700_000_000}
    ana.ok("POST", "/conversations", {"id": "older", "items": [older]})
    told(ana, "old", FACT)
    prompt = prompt_for(ana, model, question, "new")
    assert "Zanzibar" in prompt
    assert "Kayaks" not in prompt


def test_a_search_looks_past_many_sessions_that_were_just_deleted(start):
    ana = start(user="ana")
    told(ana, "kept", "Among much else that I wanted to bring up, my locker is the one by the stairs")
    for n in range(12):
        told(ana, f"s{n}", "my locker")
    for n in range(12):
        ana.ok("DELETE", f"/conversations/s{n}")
    assert [name for name, _ in found(ana, "locker&limit=1")] == ["kept"]
