"""How the window moves, and how summaries move with it."""

import random
from itertools import pairwise

import pytest

from context_mode.core.prompt import Options
from tests.core.session import Session, assistant, call, policy, result, seen, user, words


def reasons(assembly):
    return {drop["reason"]: drop.get("turns") for drop in assembly.receipt["dropped"]}


def test_window_steps_back_to_its_size_once_past_the_threshold():
    turns = Session(policy(mode="window")).chat(28)
    assert [n for n, turn in enumerate(turns, 1) if turn.receipt["stepped"]] == [18, 27]
    assert turns[16].receipt["kept"] == [[1, 16]]
    assert turns[17].receipt["kept"] == [[10, 17]]
    assert reasons(turns[17]) == {"summarized": [1, 9]}
    assert "Summary through turn 9." in turns[17].prompt.messages[0].text


@pytest.mark.parametrize("tokens", [3, 150, 400])
@pytest.mark.parametrize("mode", ["window", "layered"])
def test_summary_and_window_leave_no_gap(mode, tokens):
    turns = Session(policy(4_000, mode=mode)).chat(80, tokens)
    assert any(turn.receipt["stepped"] for turn in turns)
    for turn in turns[1:]:
        assert turn.receipt["kept"][0][0] == turn.receipt["summary_through"] + 1


@pytest.mark.parametrize("mode", ["full", "window", "layered"])
def test_prefix_is_identical_between_steps(mode):
    turns = Session(policy(4_000, mode=mode)).chat(60, 200)
    still = [(before, after) for before, after in pairwise(turns[1:]) if not after.receipt["stepped"]]
    assert len(still) > 40
    for before, after in still:
        end = before.prompt.cache_after[0] + 1
        assert after.prompt.messages[:end] == before.prompt.messages[:end]


def test_long_exchanges_make_a_smaller_window_from_the_first_step_on():
    turns = Session(policy(window_tokens=2_500)).chat(40, 1_000)
    steps = {number: turn.receipt["kept"] for number, turn in enumerate(turns, 1) if turn.receipt["stepped"]}
    assert steps == {18: [[16, 17]], 25: [[23, 24]], 32: [[30, 31]], 39: [[37, 38]]}
    assert all(turn.receipt["kept"][0][0] == turn.receipt["summary_through"] + 1 for turn in turns[1:])


def test_short_exchanges_put_off_the_first_step_and_its_summary():
    turns = Session(policy(window_tokens=2_500, first_threshold=24)).chat(40, 60)
    steps = {number: turn.receipt["kept"] for number, turn in enumerate(turns, 1) if turn.receipt["stepped"]}
    assert steps == {26: [[18, 25]], 35: [[27, 34]]}
    assert next(number for number, turn in enumerate(turns, 1) if turn.window.wanted) == 23


@pytest.mark.parametrize("sizes", [(3, 100, 600, 2_000), (3, 3, 3, 100, 400, 700), (220, 260)])
def test_exchanges_of_any_mix_of_sizes_leave_no_gap_under_window_tokens(sizes):
    session, chance = Session(policy(window_tokens=2_500, first_threshold=24)), random.Random(0)
    for tokens in chance.choices(sizes, k=200):
        assert "summary_pending" not in reasons(session.chat(1, tokens)[0])


def test_a_step_forced_by_the_budget_goes_to_about_half():
    turns = Session(policy(4_000, mode="full")).chat(60, 200)
    steps = [turn.receipt["tokens"]["history"] for turn in turns if turn.receipt["stepped"]]
    assert steps
    assert all(1_700 < history < 2_100 for history in steps)


def test_window_waits_for_a_late_summary_and_then_shows_the_gap():
    session = Session(policy(mode="window"))
    session.summarizer_up = False
    turns = session.chat(200)
    assert turns[25].receipt["kept"] == [[1, 25]]
    assert max(turn.receipt["history_messages"] for turn in turns) <= 2 * 32
    assert reasons(turns[-1])["summary_pending"][0] == 1

    session.summarizer_up = True
    assert "summary_pending" not in reasons(session.chat(4)[-1])


def test_without_summaries_the_window_still_steps():
    last = Session(policy(mode="window", summarize=False)).chat(18)[-1]
    assert (last.receipt["kept"], reasons(last), last.window.wanted) == ([[10, 17]], {"window": [1, 9]}, 0)


def test_a_larger_profile_sees_what_a_smaller_one_dropped():
    session = Session(policy(mode="window"))
    session.chat(30)
    session.policy = policy(mode="full")
    whole = session.ask(user("Next"))
    assert whole.receipt["kept"] == [[1, 30]]
    assert "Summary" not in seen(whole)


def test_halving_halves_the_history():
    session = Session(policy(mode="window"))
    session.chat(12, 100)
    assert session.ask(user("Next"), halve=True).receipt["kept"] == [[7, 12]]


def test_exchange_of_high_priority_outstays_newer_ones():
    session = Session(policy(2_000, mode="full"))
    session.take(user("The door code is 4711.", priority=1))
    last = session.chat(60, 100)[-1]
    assert "4711" in seen(last)
    assert "Question 2:" not in seen(last)


def test_long_tool_loop_keeps_its_task_and_moves_in_steps():
    session = Session(policy(2_000, mode="window"))
    session.chat(3)
    session.take(user("Audit every order."), reply=assistant("", call("c0")))
    steps = [
        session.take(result(f"c{n}", f"Result {n}: {words(120)}"), reply=assistant("", call(f"c{n + 1}")))
        for n in range(80)
    ]
    for n, step in enumerate(steps):
        assert "Audit every order." in seen(step)
        assert step.prompt.messages[-1].text.startswith(f"Result {n}:")
        assert step.receipt["tokens"]["total"] <= 2_000
    still = [(before, after) for before, after in pairwise(steps) if not after.receipt["stepped"]]
    assert len(still) > 55
    for before, after in still:
        assert after.prompt.messages[: len(before.prompt.messages)] == before.prompt.messages
    session.take(result("c80", "done"))
    assert "Audit every order." in seen(session.ask(user("What did you find?")))


def test_only_a_prefix_that_will_recur_gets_a_cache_point():
    session = Session(policy(2_000, mode="window"))
    session.chat(2, 600)
    assert session.ask(user("Next")).prompt.cache_after == (1, 3, 4)
    assert session.ask(user("Passages", ephemeral=True), user("Next")).prompt.cache_after == (1, 3)
    session.policy = policy(2_000, mode="stateless")
    assert session.ask(user("Next")).prompt.cache_after == (1, 3)
    assert session.ask(user(words(1_000))).prompt.cache_after == ()


SPIKES = {
    "ephemeral": lambda: ([user(words(2_500), ephemeral=True)], {}),
    "instructions": lambda: ([], {"instructions": words(2_500)}),
    "max_tokens": lambda: ([], {"options": Options(max_tokens=2_600)}),
}


@pytest.mark.parametrize("mode", ["full", "layered"])
@pytest.mark.parametrize("spike", SPIKES)
def test_one_crowded_turn_costs_no_later_turn_its_history(mode, spike):
    session = Session(policy(3_000, mode=mode))
    session.chat(10, tokens=100)
    messages, ask = SPIKES[spike]()
    crowded = session.take(*messages, user("And now?"), **ask).receipt
    assert crowded["kept"][0][0] > 1
    assert crowded["tokens"]["total"] <= crowded["budget"]
    assert session.ask(user("Next")).receipt["kept"] == [[1, 11]]
    assert session.take(*messages, user("Again"), **ask).receipt["stepped"]
