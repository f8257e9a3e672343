"""A model of a chat client does what users do, and after each step its branch must be what the table of rules says.

Most seeds run on turns in memory, and a few on the stack. Set HISTORY_SEEDS for a longer run.
"""

import itertools
import os
import random
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from context_mode.access.callers import Caller, Owner
from context_mode.core import items
from context_mode.core.assembly import assemble
from context_mode.core.history import History, absorb, next_turn, with_drafts
from context_mode.core.messages import Message
from context_mode.core.policy import Policy
from context_mode.core.prompt import Ask
from context_mode.core.replies import Usage
from context_mode.core.turns import Outcome
from context_mode.service.branches import resumed
from context_mode.service.erase import found_in, going_with
from context_mode.service.requests import TurnRequest
from context_mode_devkit.scripted import Say
from tests.service.driver import text_of

SEEDS = int(os.environ.get("HISTORY_SEEDS", "120"))
OPENING = "(start of conversation)"
COMMON_REPLIES = ("Sorry, no.", "Sorry, no.", "Certainly, here it is.", "OK")


@dataclass(eq=False)
class Line:
    role: str
    text: str
    added: bool = False
    deleted: bool = False


class Client:
    """`shown` is what it has on its screen, and `branch` what the session should hold."""

    def __init__(self, server, seed):
        self.server, self.random = server, random.Random(seed)
        self.full = seed % 2 == 0
        self.window = self.random.choice([None, None, 5, 7]) if not self.full else None
        self.shown, self.branch, self.gone = [], [], []
        self.rule = None
        self.numbers = itertools.count()

    def words(self, what):
        return f"{next(self.numbers)}th {what}."

    def step(self):
        answered = [line for line in self.shown if line.role == "assistant" and not line.deleted]
        moves = [self.send] * 3 + [self.add, self.instruct]
        if answered:
            moves += [self.edit, self.regenerate, self.stop, self.redact, self.trim, self.delete, self.go_on]
        self.random.choice(moves)()
        assert self.server.listed() == self.expected(self.branch)

    @staticmethod
    def expected(lines):
        return [line.text for line in lines if not line.deleted]

    def sent(self):
        return self.shown[-self.window :] if self.window else self.shown

    def request(self, question=None, *, begun=None):
        """Send what is shown. A question is appended first."""
        if question:
            self.shown.append(question)
            self.branch.append(question)
        if self.full:
            self.branch = [line for line in self.branch if line in self.shown or line.added or line.deleted]
        reply = self.random.choice(COMMON_REPLIES) if self.random.random() < 0.6 else self.words("reply")
        messages = [("system", self.rule)] * bool(self.rule) + [(line.role, line.text) for line in self.sent()]
        prompt = self.server.turn(messages, " And " + reply if begun else reply, self.full)
        wanted = [self.rule or "", *self.expected(self.branch)]
        # A prompt may not open with a reply, and asks in words of its own for one to go on.
        seen, wanted = ("".join(text.split()) for text in (prompt.replace(OPENING, ""), "".join(wanted)))
        assert seen.startswith(wanted) if begun else seen == wanted
        if begun:
            begun.text += " And " + reply
        else:
            self.shown.append(line := Line("assistant", reply))
            self.branch.append(line)

    def is_resend(self, lines):
        """Without the header, a request that holds no reply is the next message."""
        return self.full or any(line.role == "assistant" for line in lines)

    def send(self):
        if self.shown and not self.is_resend(self.sent()):
            self.shown = []
        self.request(Line("user", self.words("question")))

    def go_back(self, line):
        """Take the line and all after it off the screen. False where a trimmed request would not show where that is."""
        before = self.shown[: self.shown.index(line)]
        kept = before[-(self.window or 99) + 1 :]
        if not self.full and not any(each.role == "user" and not each.deleted for each in kept[:-1]):
            return False
        if not self.is_resend(kept):
            return False
        at = self.branch.index(line)
        lacked = itertools.takewhile(lambda each: each not in self.shown, reversed(self.branch[:at]))
        if not all(each.added or each.deleted for each in lacked):
            return False
        self.shown, self.branch = before, self.branch[:at] + [each for each in self.branch[at:] if each.added]
        return True

    def questions(self):
        return [line for line in self.shown if line.role == "user" and not (line.added or line.deleted)]

    def edit(self):
        answered = [q for q in self.questions() if any(not (x.deleted or x.added) for x in self.after(q))]
        if answered and self.go_back(self.random.choice(answered)):
            self.request(Line("user", self.words("edit")))

    def after(self, line):
        return self.branch[self.branch.index(line) + 1 :]

    def regenerate(self):
        for question in self.questions()[-1:]:
            if self.go_back(question):
                self.request(question)

    def last_reply(self):
        last = self.shown[-1]
        return last if last.role == "assistant" and not (last.deleted or last.added) and self.questions() else None

    def stop(self):
        if last := self.last_reply():
            last.text = last.text[: self.random.randint(1, len(last.text))].strip()
            self.send()

    def go_on(self):
        if (last := self.last_reply()) and last is self.branch[-1]:
            self.request(begun=last)

    def redact(self):
        # Beside a gap, a new text could stand for any of the messages that are left out.
        sent = self.sent()[bool(self.window) :]
        gaps = [at for at, line in enumerate(self.branch) if line not in sent and not (line.added or line.deleted)]
        lines = [line for line in sent if not (line.deleted or line.added)]
        lines = [line for line in lines if self.branch.index(line) > max(gaps, default=-9) + 2]
        if len(lines) > 3:
            self.random.choice(lines).text = self.words("redaction")
            self.send()

    def trim(self):
        if len(questions := self.questions()) > 2:
            first, last = sorted(self.random.sample(questions, 2), key=self.shown.index)
            # A reply without its question could stand for any reply that says the same.
            if not any(line.deleted for line in self.branch[: self.branch.index(first)]):
                del self.shown[self.shown.index(first) : self.shown.index(last)]
                self.send()

    def instruct(self):
        self.rule = None if self.full and self.rule else self.words("rule")
        self.send()

    def add(self):
        if self.branch:
            line = Line(self.random.choice(["user", "assistant"]), self.words("note"), added=True)
            self.server.add(line.role, line.text)
            self.branch.append(line)
            if self.random.random() < 0.5:
                self.shown.append(line)

    def delete(self):
        live = [line for line in self.branch if not line.deleted]
        at = self.random.randrange(len(live))
        self.server.delete(at)
        live[at].deleted = True
        # Among replies that repeat, nothing would tell which one a client has left out.
        repeats = any(line.text in COMMON_REPLIES for line in live[max(at - 1, 0) : at + 2])
        if live[at] in self.shown and not repeats and self.random.random() < 0.7:
            self.shown.remove(live[at])


class InMemory:
    """The service's own steps over a list of turns, which stands for the table."""

    POLICY = Policy(mode="full")
    CALLER = Caller(Owner("t", ""), "key")

    def __init__(self):
        self.turns, self.links, self.authors = {}, self, map(str, itertools.count(1))
        self.head, self.keys = SimpleNamespace(epoch=0), set()
        self.get, self.standing = self.turns.get, self.messages

    def descending(self):
        return reversed(self.turns.values())

    def ascending(self, first, page):
        return iter(self.turns.values())

    def ancestors(self, number, page=0):
        while number:
            yield self.turns[number]
            number = self.turns[number].parent

    def messages(self, refs):
        return [(ref, self.turns[ref.turn].messages[ref.position]) for ref in refs]

    def each(self, numbers):
        return filter(None, map(self.get, numbers))

    def to(self, sources):
        return set(self.turns)

    def deleted(self):
        return self.keys

    def history(self, number):
        return History(tuple(self.ancestors(number))[::-1], highest=len(self.turns))

    def turn(self, messages, reply, full, finish="stop"):
        ask, author = Ask(tuple(m if isinstance(m, Message) else Message.of(*m) for m in messages)), next(self.authors)
        request = TurnRequest(self.CALLER, "", ask, 0, resent="always" if full else "maybe")
        resent = resumed(self, self.get(len(self.turns)), request)
        history, ask = absorb(self.history(resent.parent and resent.parent.number), ask, len, resent=resent)
        prompt = assemble(history, ask, self.POLICY, len).prompt
        outcome = Outcome("", finish, Usage(), {})
        turn = next_turn(history, [*ask.messages, Message.of("assistant", reply)], len, author=author, outcome=outcome)
        self.turns.update((each.number, each) for each in (*history.drafts, turn))
        return " ".join([prompt.system, *(message.text for message in prompt.messages)])

    def add(self, role, text):
        message = replace(Message.of(role, text), added=next(self.authors))
        [turn] = with_drafts(self.history(len(self.turns)), [[message]], len).drafts
        self.turns[turn.number] = turn

    def items(self):
        branch = self.history(len(self.turns)).turns
        pairs = (zip(found_in(turn), items.items(turn), strict=True) for turn in branch)
        return [(found, item) for found, (_, item) in itertools.chain(*pairs) if not item.instructs]

    def listed(self):
        return [item.text for _, item in self.items()]

    def delete(self, at):
        self.head.epoch += 1
        for number, slots in going_with(self, [self.items()[at][0]]).items():
            self.turns[number] = items.without(self.turns[number], slots, len)
            self.keys |= {key for message in self.turns[number].messages for key in message.was}


class OnStack:
    def __init__(self, driver, model, session):
        self.driver, self.model, self.session = driver, model, session

    def turn(self, messages, reply, full):
        self.model.script(Say(reply))
        sent = [{"role": role, "content": text} for role, text in messages]
        said = self.driver.say(*sent, session=self.session, headers={"X-Session-History": "full"} if full else {})
        assert said["content"] == reply
        return self.model.requests[-1].text

    def add(self, role, text):
        self.driver.ok("POST", f"/conversations/{self.session}/items", {"items": [{"role": role, "content": text}]})

    def items(self):
        exists = self.driver.call("GET", f"/conversations/{self.session}").status == 200
        return [item for item in self.driver.items(self.session) if item["role"] != "system"] if exists else []

    def listed(self):
        return [text_of(item) for item in self.items()]

    def delete(self, at):
        self.driver.ok("DELETE", f"/conversations/{self.session}/items/{self.items()[at]['id']}")


def play(server, seed, steps):
    client = Client(server, seed)
    for _ in range(steps):
        client.step()


def test_whatever_a_client_does_its_branch_is_what_the_rules_say():
    for seed in range(SEEDS):
        try:
            play(InMemory(), seed, 24)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


def test_the_same_holds_on_the_stack(start, model):
    driver = start(mode="full")
    for seed in range(SEEDS // 60):
        play(OnStack(driver, model, f"s{seed}"), seed, 24)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("before", [[], [("user", "one"), ("assistant", "uno")]])
@pytest.mark.parametrize("shown", [[], [("assistant", "")]])
def test_turns_that_were_stopped_before_a_word_keep_each_question_once(full, before, shown):
    server, history = InMemory(), list(before)
    for question in ("two", "three"):
        server.turn([*history, ("user", question)], "", full, "cancelled")
        history += [("user", question), *shown]
    server.turn([*history, ("user", "four")], "Fine.", full)
    assert list(filter(None, server.listed())) == [*(text for _, text in before), "two", "three", "four", "Fine."]
    assert server.turns[len(server.turns)].lineage.forks == 0


def test_a_stored_message_that_is_resent_with_a_pin_takes_it_once():
    server, history = InMemory(), []
    for n, marks in enumerate([{}, {"pinned": True, "priority": 2}, {"pinned": True, "priority": 2}, {}]):
        history.append(("user", f"question {n}"))
        server.turn([replace(Message.of(*history[0]), **marks), *history[1:]], f"answer {n}", False)
        history.append(("assistant", f"answer {n}"))
    first, lineage = server.items()[0][1], server.turns[len(server.turns)].lineage
    assert (first.pinned, first.priority, len(lineage.pinned), lineage.forks) == (True, 2, 1, 1)
    assert server.listed() == [text for _, text in history]
