import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from context_mode.core.messages import File, Message, Ref, Text, ToolCall
from context_mode.core.turns import Turn
from context_mode.recall.search import MAX_READS
from tests.recall.sessions import among_filler, filler, recalled, said, turns_of

JULY_7_2023 = 1_688_731_200
DAY = 86_400


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("My sister is allergic to peanuts", "Who has a peanut allergy in my family?"),
        ("We bought kayaks in Oslo", "what did we BUY?"),
        ("我的表弟在杭州工作", "我表弟在哪里上班？"),
        ("我养了一只猫，叫团子", "我的猫呢？"),
        ("我们的服务部署在Kubernetes上", "where is my kubernetes cluster?"),
        ("Meet me at the Café Zürich", "cafe zurich?"),
        ("来週、京都へ旅行します", "京都の旅行はいつ？"),
        ("제 동생은 부산에서 일해요", "동생이 부산에 있나요?"),
        ("ฉันแพ้กุ้งมาก", "แพ้กุ้งไหม"),
        ("Моя собака любит морковку", "Что любят собаки?"),
        ("मेरी बहन दिल्ली में रहती है", "बहन दिल्ली?"),
        ("Write to ana.reis@example.org please", "Whose is ana.reis@example.org?"),
    ],
)
def test_a_fact_is_found_by_its_words_in_any_script(fact, question):
    assert recalled(among_filler(said("user", fact)), question)[0] == fact


@pytest.mark.parametrize("typed", ["ORD-88213", "ord88213", "88213", "#ORD_88213,", "订单ＯＲＤ－８８２１３到了吗"])
def test_an_order_number_is_found_however_it_is_typed(typed):
    orders = [said("user", f"Order ORD-{number} has shipped") for number in range(88200, 88230)]
    assert recalled(among_filler(*orders), f"Where is {typed}")[0] == "Order ORD-88213 has shipped"


def test_an_identifier_deep_in_a_long_tool_result_outranks_short_messages():
    result = json.dumps([{"flight": f"HAT{n:03}", "seats": n} for n in range(60)])
    call = Message("assistant", (ToolCall("c1", "flights", "{}"),))
    turns = among_filler(said("user", "List flights"), call, Message("tool", (Text(result),), call_id="c1"))
    assert result in recalled(turns, "Do trains or hat057 run late in snow?", tokens=1_000)


@pytest.mark.parametrize("day", ["7 July 2023", "July 7th", "2023-07-07", "2023年7月7日"])
def test_a_date_finds_what_was_said_that_day(day):
    before, after = filler(30, JULY_7_2023 - 60 * DAY), filler(30, JULY_7_2023 + 60 * DAY)
    turns = turns_of([*before, said("user", "A flood hit the town", JULY_7_2023), *after])
    assert recalled(turns, f"What happened on {day}?")[0] == "A flood hit the town"


def test_the_answer_to_a_matching_question_comes_with_it():
    turns = among_filler(said("assistant", "What breed is your puppy?"), said("user", "A whippet!"))
    assert "A whippet!" in recalled(turns, "What breed is my puppy?", tokens=60)


@pytest.mark.parametrize(
    "text",
    [
        "Thanks, great!",
        "好的，谢谢",
        "👍",
        "",
        "What is the capital of Peru?",
        "Why does snow look white?",
        "地震是怎么形成的？",
    ],
)
def test_nothing_is_spent_where_nothing_old_is_relevant(text):
    turns = among_filler(said("user", "Thanks, that is great. 好的，谢谢"), said("user", "Always answer briefly"))
    assert recalled(turns, text) == []


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("I take 20mg of atorvastatin", "what dose of atorvastatin?"),
        ("my daughter Ella turns 6 in May", "how old is ella"),
        ("my daughter Ella turns 6 in May", "Ella wants a party. Ideas?"),
        ("我家猫叫豆包", "豆包能吃葡萄吗"),
    ],
)
def test_one_rare_word_of_a_few_is_worth_a_few_messages(fact, question):
    found = recalled(among_filler(said("user", fact)), question, tokens=1_000)
    assert fact in found
    assert len(found) <= 4


@pytest.mark.parametrize("question", ["海底捞", "Zürich", "my snorkel", "my credit limit", "the wi-fi"])
def test_json_is_read_through_its_escapes_and_keys(question):
    result = json.dumps({"place": "海底捞, Café Zürich", "creditLimit": 5000, "notes": "Packing:\nsnorkel, wifi"})
    assert result in recalled(among_filler(Message("tool", (Text(result),), call_id="c1")), question)


def test_nothing_is_spent_where_the_only_match_is_already_shown():
    turns = among_filler(said("user", "Order ORD-88213 has shipped"))
    assert recalled(turns, "Where is ORD-88213?")
    assert recalled(turns, "Where is ORD-88213?", shown={Ref(41, 0)}) == []


def test_system_erased_and_refused_messages_are_never_found():
    secret = said("user", "The vault code is Zebra")
    assert recalled(among_filler(secret), "vault code")
    hidden = replace(secret, role="system"), replace(secret, erased=True), replace(secret, refused=True)
    assert recalled(among_filler(*hidden), "vault code") == []


def test_a_search_keeps_to_its_tokens_and_to_a_number_of_turns():
    turns = turns_of(filler(300))
    assert 0 < len(recalled(turns, "violin tuning", tokens=60)) <= 5
    assert MAX_READS / 2 < len(recalled(turns, "violin tuning", tokens=50_000)) <= 2 * MAX_READS


def test_a_question_at_the_end_of_a_huge_message_is_read():
    turns = among_filler(said("user", "Order ORD-88213 has shipped"))
    pasted = " ".join(f"w{n:x}z" for n in range(150_000))
    assert "Order ORD-88213 has shipped" in recalled(turns, f"{pasted} So where is ORD-88213?")


WORDS = st.lists(st.sampled_from(["otter", "kayak", "Oslo", "violin", "猫咪", "A-1234"]), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), WORDS), min_size=1, max_size=30), st.integers(1, 12), st.data())
def test_only_the_branch_is_searched_however_it_is_cut_into_segments(shape, size, data):
    turns = [
        Turn(n, max(n - 1 - back, 0), (replace(said("user", f"{' '.join(words)} t{n}"), tokens=12),))
        for n, (back, words) in enumerate(shape, 1)
    ]
    branch = [data.draw(st.sampled_from(turns))]
    while branch[0].parent:
        branch.insert(0, turns[branch[0].parent - 1])
    question, newest = "my otter kayak A-1234", branch[-1].number
    found = recalled(turns, question, newest=newest, size=size)
    assert found == recalled(turns[:newest], question, size=100)
    texts = {turn.messages[0].text for turn in branch}
    assert set(found) <= texts
    assert bool(found) == any(word in text for text in texts for word in ("otter", "kayak", "A-1234"))


def test_chat_that_asks_nothing_gets_a_few_messages_and_a_question_gets_the_room():
    turns = turns_of(filler(300))
    assert 0 < len(recalled(turns, "I did some violin tuning. Lovely evening for it.", tokens=1_000)) <= 3
    assert len(recalled(turns, "What did I say about violin tuning?", tokens=1_000)) > 20


def test_thanks_or_a_question_in_return_gets_fewer_messages_than_a_request_about_the_user():
    turns, news = turns_of(filler(300)), "I did some violin tuning. Lovely evening for it."
    request = f"{news} What should I try next?"
    assert len(recalled(turns, request, tokens=1_000)) > 15
    assert 3 < len(recalled(turns, f"Thanks! {request}", tokens=1_000)) <= 5
    assert 3 < len(recalled(turns, f"{news} And you?", tokens=1_000)) <= 5


def test_a_message_that_opens_with_the_name_outranks_one_that_only_mentions_it():
    about, to = said("user", "Ana: adopted a whippet, Rui"), said("user", "Rui: adopted a whippet, Ana")
    turns = among_filler(about, *filler(10), to)
    assert recalled(turns, "When did Ana adopt a whippet?")[0] == about.text
    assert recalled(turns, "When did Rui adopt a whippet?")[0] == to.text


PADDING = " ".join(f"Step {n} of the plan is much like the others, e.g. it takes time." for n in range(60))
BURIED = "Seal the grout with beeswax and turpentine."


@pytest.mark.parametrize(
    "message",
    [
        said("assistant", f"{PADDING} {BURIED} {PADDING}"),
        Message("tool", (Text(f"{PADDING}\r\n{BURIED}\r\n{PADDING}"),), call_id="c1"),
        Message("user", (File("notes.txt", "", f"{PADDING * 20} {BURIED}"),)),
    ],
    ids=["reply", "tool result", "file"],
)
def test_a_long_text_gives_its_best_passage_in_whole_sentences(message):
    turns = among_filler(said("user", "Hello"), message)
    [passage] = [text for text in recalled(turns, "grout beeswax turpentine", tokens=500) if BURIED in text]
    assert passage.startswith("Step ")
    assert passage.endswith(("takes time.", BURIED))
    assert len(passage) < 700


def talks_about(*requests):
    """Each request has a long reply, which does not repeat its words."""
    replies = (said("assistant", f"Idea {n}. {PADDING[:2_200]}") for n in range(len(requests)))
    talks = ((said("user", text), reply, *filler(3)) for text, reply in zip(requests, replies, strict=True))
    return among_filler(*(message for talk in talks for message in talk))


@pytest.mark.parametrize(
    "question",
    [
        "What did you recommend for the mixer?",
        "What was the advice on the mixer?",
        "what’d u say about the mixer",
        "remind me of the mixer tips",
    ],
)
def test_a_long_reply_is_recalled_for_its_request_when_the_assistants_words_are_asked_for(question):
    turns = talks_about(*(f"Help me to plan for the {topic}" for topic in ("mixer", "interview", "wedding")))
    assert f"Idea 0. {PADDING[:2_200]}" in recalled(turns, question, tokens=1_000)
    assert any(text.startswith("Idea 0.") for text in recalled(turns, question, tokens=300))
    assert not any("Idea" in text for text in recalled(turns, "When is my mixer?", tokens=300))


def test_the_reply_to_a_request_is_the_one_on_its_branch_after_any_tool_results():
    def turn(number, parent, *messages):
        return Turn(number, parent, tuple(replace(message, tokens=12) for message in messages))

    results = [Message("tool", (Text(f"Row {n}"),), call_id=f"c{n}") for n in range(6)]
    turns = [
        turn(1, 0, said("user", "Plan the mixer for me")),
        turn(2, 1, said("assistant", "Left behind")),
        turn(3, 1, *results, said("assistant", "Bring cards")),
    ]
    found = recalled(turns, "What did you recommend for the mixer?")
    assert "Bring cards" in found
    assert "Left behind" not in found


def test_several_likely_replies_give_passages_and_are_whole_where_there_is_room():
    turns = talks_about(*(f"For the garden party, help me with the {what}" for what in ("food", "music", "lights")))

    def replies(tokens):
        found = recalled(turns, "What did you suggest for the party?", tokens=tokens)
        return sorted(len(text) > 2_000 for text in found if "Step" in text)

    assert replies(500) == [False] * 3
    assert replies(4_000) == [True] * 3


def test_a_question_about_the_conversation_is_no_request_that_standing_instructions_apply_to():
    turns = among_filler(said("user", "Always answer in metric units"))
    assert "Always answer in metric units" in recalled(turns, "Can you plan my violin tuning?", tokens=150)
    asked = "Can you go over the violin tuning in our conversation?"
    assert "Always answer in metric units" not in recalled(turns, asked, tokens=150)


def test_of_equal_passages_the_one_with_the_words_as_typed_is_quoted():
    turns = among_filler(said("assistant", f"Sealing grouts takes beeswax. {PADDING} {BURIED} {PADDING}"))
    assert any(BURIED in text for text in recalled(turns, "seal grout beeswax", tokens=500))


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        ("name,extension\n" + "Ann,1\n" * 300 + "Yusuf,7731\n" + "Ann,1\n" * 99, "what's yusuf's extension?", "7731"),
        (
            json.dumps(
                [{"title": "kayak" if n == 40 else "oar", "a": 1, "b": 2, "c": 3, "price": n} for n in range(80)],
                indent=2,
            ),
            "what was the price of the kayak?",
            '"price": 40',
        ),
        (f"The lease\n{PADDING} Pets cost $350. {PADDING}", "what does the lease say about pets?", "$350"),
    ],
    ids=["csv", "json", "title"],
)
def test_a_header_or_a_key_of_every_line_does_not_decide_the_passage(text, question, answer):
    turns = among_filler(Message("tool", (Text(text),), call_id="c1"))
    assert any(answer in found for found in recalled(turns, question))


def test_a_text_with_no_sentences_is_cut_between_its_values():
    result = json.dumps([{"flight": f"HAT{n:03}", "seats": n} for n in range(400)])
    turns = among_filler(Message("tool", (Text(result),), call_id="c1"))
    assert '{"flight": "HAT257", "seats": 257}' in recalled(turns, "Seats on HAT257?")[0]


@pytest.mark.parametrize(
    ("when", "days_later"),
    [("yesterday", 1), ("two weeks ago", 15), ("last July", 200), ("last Friday", 4), ("3天前", 3), ("上个月", 30)],
)
def test_a_relative_date_is_resolved_against_the_day_of_the_question(when, days_later):
    before, after = filler(30, JULY_7_2023 - 60 * DAY), filler(30, JULY_7_2023 + 60 * DAY)
    turns = turns_of([*before, said("user", "A flood hit the town", JULY_7_2023), *after])
    today = JULY_7_2023 // DAY + days_later
    assert recalled(turns, f"What happened {when}?", today=today)[0] == "A flood hit the town"
    assert "A flood hit the town" not in recalled(turns, f"What happened {when}?", today=today + 400)


def test_a_relative_date_in_an_old_message_is_resolved_against_its_own_day():
    told = [said("user", f"I saw a heron {when}", JULY_7_2023 + 20 * DAY) for when in ("20 days ago", "3 days ago")]
    turns = turns_of([*filler(30, JULY_7_2023 - 60 * DAY), told[0], *filler(9, told[0].created_at), told[1]])
    assert recalled(turns, "What did I see on 7 July 2023?")[0] == told[0].text
    assert recalled(turns, "What did I see on 24 July 2023?")[0] == told[1].text
