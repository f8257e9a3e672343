"""From a history and an input to the turn that holds the model's answer.

If a provider refuses the prompt, the stored content at fault is found by asking it with parts of that content.
"""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from context_mode import tokenizer
from context_mode.config.live import Resolved
from context_mode.core.counting import FRAME, counted
from context_mode.core.errors import ContextOverflow, ModelRefused, OptionRefused, ServiceError
from context_mode.core.history import next_turn
from context_mode.core.messages import Message, Reasoning, Ref
from context_mode.core.policy import Policy
from context_mode.core.prompt import Ask, Options, Prompt
from context_mode.core.prompt.layers import Piece, Withheld, mark_of
from context_mode.core.prompt.receipt import Receipt
from context_mode.core.prompt.render import Assembly
from context_mode.core.prompt.repair import bind_reasoning, left_out
from context_mode.core.replies import CallDelta, Delta, ReasoningDelta, Reply, Restart, TextDelta, Usage
from context_mode.core.turns import Outcome, Turn
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.service.context import Context
from context_mode.service.requests import TurnRequest
from context_mode.service.wiring import Services

COMMIT_SECONDS = 3
"""The model must be done this long before the function's deadline."""
_MAX_CALLS = 4
_MAX_MARKS = 50
_MAX_LOGGED_DROPS = 40


Answer = Generator[Delta | Restart, None, tuple[Assembly, Reply]]
MAX_PROBES = 40
_ENOUGH_CHARACTERS = 500
"""A guardrail's own message is shorter. A model that has said this much has taken the prompt."""

Events = Generator[Delta | Restart | Reply, None, None]


def answer(
    services: Services, request: TurnRequest, resolved: Resolved, context: Context, trace: Trace, control: Control
) -> Answer:
    """Call the model. If it refuses what the session put into the prompt, ask again with less of that."""
    return _Answering(services, request, resolved, context, trace, control).run()


@dataclass
class _Answering:
    services: Services
    request: TurnRequest
    resolved: Resolved
    context: Context
    trace: Trace
    control: Control
    halved: bool = False
    refused: tuple[Piece, ...] = ()
    doubted: tuple[Piece, ...] = ()

    def run(self) -> Answer:
        assembly, calls_left = self._assemble(None), _MAX_CALLS
        while True:
            calls_left -= 1
            report(self.trace, stamped(assembly.receipt, self.resolved))
            spoke = False
            try:
                with closing(self._stream(assembly.prompt, self.control)) as events:
                    for event in events:
                        if isinstance(event, Reply):
                            reply = event
                        else:
                            spoke = True
                            yield event
            except (ContextOverflow, ModelRefused) as refusal:
                lighter = self._lighter(assembly, refusal) if calls_left and not self.control.shown else None
                if lighter is None:
                    raise
            else:
                lighter = self._unblocked(assembly, reply)
                if lighter is None:
                    return self._settled(assembly), reply
                if self.control.shown or not calls_left:
                    # This reply must stand, but the next turn can start from the lighter prompt.
                    reply = replace(reply, blocked=reply.blocked and not self.refused)
                    return self._settled(assembly._replace(window=lighter.window)), reply
            if spoke:
                yield Restart()
            assembly = lighter

    def _assemble(self, before: Assembly | None) -> Assembly:
        return self.context.assemble(
            self.resolved.policy,
            tokenizer.count,
            halve=self.halved,
            withheld=Withheld(frozenset(self.refused + self.doubted)),
            found=before.found if before else None,
        )

    def _stream(self, prompt: Prompt, control: Control) -> Events:
        models, name = self.resolved.config.models, self.resolved.profile.model
        deadline = self.request.deadline - COMMIT_SECONDS
        yield from self.services.models.stream(
            models, name, self.context.loaded(prompt), deadline=deadline, trace=self.trace, control=control
        )

    def _lighter(self, assembly: Assembly, refusal: ServiceError | None) -> Assembly | None:
        """The prompt without what the refusal is for. None if that is nothing that the session has stored."""
        if isinstance(refusal, ContextOverflow):
            if self.halved:
                return None
            self.halved = True
        elif isinstance(refusal, OptionRefused) or self.resolved.policy.mode == "stateless":
            return None
        else:
            probes = Probes(self.context, self.resolved.policy, self.request.ask, assembly, self._probe)
            inquiry = Inquiry(probes.refused, until=(time.time() + self.request.deadline) / 2)
            if not inquiry.blames(probes.suspects):
                return None
            self.refused += tuple(inquiry.certain)
            if inquiry.together and not (inquiry.certain or self.halved):
                self.halved = True
                if (halved := self._assemble(assembly)).prompt != assembly.prompt:
                    return halved
            self.doubted += tuple(inquiry.doubtful)
        lighter = self._assemble(assembly)
        return lighter if lighter.prompt != assembly.prompt else None

    def _unblocked(self, assembly: Assembly, reply: Reply) -> Assembly | None:
        """A filter may answer where it could have refused. One filtered reply says nothing of its prompt; two do."""
        again = any(message.refused for message in self.context.history.last.messages)
        if reply.finish != "content_filter" or not (reply.blocked or again):
            return None
        try:
            return self._lighter(assembly, None)
        except ServiceError as error:
            self.trace.survive("probe", error)
            return None

    def _probe(self, prompt: Prompt) -> Events:
        return self._stream(prompt, Control(probe=True, stop=self.control.stop, spent=self.control.spent))

    def _settled(self, assembly: Assembly) -> Assembly:
        """With what later turns need to know of this one's refusals."""
        if self.control.left_out:
            held = self.context.history.find(piece for piece in assembly.stored if isinstance(piece, Ref))
            assembly.receipt["dropped"] += left_out(self.control.left_out, held, "unsupported")
        marks = (*assembly.window.refused, *map(mark_of, self.refused))
        refs = tuple(piece for piece in self.refused if isinstance(piece, Ref))
        return assembly._replace(window=replace(assembly.window, refused=marks[-_MAX_MARKS:]), refused=refs)


def answered_turn(
    request: TurnRequest, context: Context, assembly: Assembly, reply: Reply, author: str, now: int
) -> Turn:
    parts = tuple(
        replace(part, tokens=FRAME + tokenizer.count(part.text)) if isinstance(part, Reasoning) else part
        for part in bind_reasoning(reply.parts, assembly.prompt)
    )
    said = Message("assistant", parts, created_at=int(time.time()), source="model")
    said = counted(replace(said, refused=reply.finish == "content_filter"), tokenizer.count)
    outcome = Outcome(
        request.profile,
        reply.finish,
        reply.usage or Usage(assembly.receipt["tokens"]["total"], said.tokens - FRAME),
        assembly.receipt,
        request.echo,
    )
    asked = [replace(m, refused=True) if reply.blocked and not m.instructs else m for m in context.ask.messages]
    # Only the next step of a tool loop shows again what was recalled.
    window = assembly.window if said.calls else replace(assembly.window, recalled=())
    turn = next_turn(
        context.history, [*asked, said], tokenizer.count, author=author, now=now, window=window, outcome=outcome
    )
    return request.attempt.marking(turn)


def stamped(receipt: Receipt, resolved: Resolved) -> Receipt:
    """Adds which configuration the receipt's prompt was made under."""
    receipt["profile"], receipt["config_version"] = resolved.name, resolved.version
    if resolved.variant:
        receipt["variant"] = resolved.variant
    return receipt


def report(trace: Trace, receipt: Receipt) -> None:
    trace.note(
        mode=receipt["mode"],
        history_count=receipt["history_messages"],
        prompt_tokens=receipt["tokens"]["total"],
        dropped=receipt["dropped"][:_MAX_LOGGED_DROPS],
        config_version=receipt["config_version"],
    )


class Probes(NamedTuple):
    """Variants of a refused assembly, each with only some of its stored content."""

    context: Context
    policy: Policy
    sent: Ask
    """The request's input as it came."""
    assembly: Assembly
    call: Callable[[Prompt], Events]

    @property
    def suspects(self) -> list[Piece]:
        given = self._given()
        return [piece for piece in (*self.assembly.stored, *self.context.unanswered) if piece not in given]

    def refused(self, pieces: Sequence[Piece], harmless: bool) -> bool:
        heard = 0
        try:
            with closing(self.call(self._prompt(pieces, harmless))) as events:
                for event in events:
                    if isinstance(event, Reply):
                        return event.finish == "content_filter"
                    heard += len(event.text) if isinstance(event, TextDelta) else 0
                    if heard > _ENOUGH_CHARACTERS or isinstance(event, ReasoningDelta | CallDelta):
                        break
        except (ContextOverflow, ModelRefused):
            return True
        return False

    def _prompt(self, pieces: Sequence[Piece], harmless: bool) -> Prompt:
        context = self.context.standing_at(self.assembly.window)
        if harmless:
            ask = Ask((Message.of("user", "Hello"),), options=Options(tools=self.sent.options.tools))
            context = context._replace(ask=ask)
        # Adaptive mode might leave out the very piece that is being tried.
        policy = replace(self.policy, mode="layered") if self.policy.layered else self.policy
        only = Withheld(self._given().union(pieces), inverted=True)
        return context.assemble(policy, tokenizer.count, withheld=only, found=self.assembly.found or ()).prompt

    def _given(self) -> frozenset[Piece]:
        """System messages that the request has sent again are its input, though they are stored."""
        resent = any(message.instructs and not message.ephemeral for message in self.sent.messages)
        return frozenset(ref for ref, _ in self.context.history.system(self.context.ask.messages) if resent)


@dataclass
class Inquiry:
    """Halves what a refused prompt held until single pieces are left. One piece among 32 takes about 12 probes."""

    refuses: Callable[[Sequence[Piece], bool], bool]
    """Whether a prompt is refused that holds only these pieces, and the turn's own input or else a harmless one."""
    until: float
    """Epoch seconds after which no piece is looked for."""
    certain: list[Piece] = field(default_factory=list)
    """Refused on their own, whatever is asked. They need never be sent again."""
    doubtful: list[Piece] = field(default_factory=list)
    """This prompt passes without them, but another might pass with them."""
    together: bool = False
    """Pieces were refused together that pass apart, which is how a prompt that is too long shows."""
    probes: int = 0

    def blames(self, pieces: Sequence[Piece]) -> bool:
        """False if the input is refused on its own, or if the refusal doesn't recur."""
        if not pieces or self._refused(()) or not self._refused(pieces):
            return False
        self._sift(pieces)
        return True

    def _sift(self, pieces: Sequence[Piece]) -> None:
        """`pieces` is refused."""
        if self.probes >= MAX_PROBES or time.time() > self.until:
            self.doubtful += pieces
        elif len(pieces) == 1:
            (self.certain if self._refused(pieces, harmless=True) else self.doubtful).extend(pieces)
        else:
            older, newer = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
            refused = [half for half in (older, newer) if self._refused(half)]
            for half in refused:
                self._sift(half)
            if not refused:
                self.doubtful += older
                self.together = True

    def _refused(self, pieces: Sequence[Piece], *, harmless: bool = False) -> bool:
        self.probes += 1
        return self.refuses(pieces, harmless)
