"""A turn while its model answers: its events, numbered by their place, and its ear for other instances.

Most turns have no onlooker, and write nothing here. The turn looks at its session's head twice a second, and only
shows itself once someone has asked.
"""

import threading
from collections.abc import Generator
from dataclasses import replace
from typing import Self

from context_mode.access.callers import as_seen
from context_mode.config.live import Resolved
from context_mode.core import interruption
from context_mode.core.errors import ServiceError, StoreUnavailable
from context_mode.core.history import lasting
from context_mode.core.messages import Ref
from context_mode.core.replies import Delta, ReasoningDelta, Restart, TextDelta, pieces_of, plain
from context_mode.core.turns import Address, Turn
from context_mode.observe import Trace
from context_mode.providers import Control
from context_mode.service import usage
from context_mode.service.answering import answer, answered_turn
from context_mode.service.context import Context
from context_mode.service.requests import Started, TurnEvent, TurnRequest
from context_mode.service.wiring import Services
from context_mode.store import codec
from context_mode.store.heads import SessionKey
from context_mode.store.leases import STOP, holder_of
from context_mode.store.running import EVENTS, INPUT, Log

LOOK_SECONDS = 0.5


class RunningTurn:
    """Leave it after the commit, since onlookers go on from the stored turn. It is charged then, however it ended."""

    def __init__(
        self,
        services: Services,
        request: TurnRequest,
        resolved: Resolved,
        context: Context,
        address: Address | None,
        now: int,
        trace: Trace,
    ) -> None:
        """`address` is None for a turn that will not be stored, and that nobody else can find."""
        self._services = services
        self._request = request
        self._resolved = resolved
        self._context = context
        self._trace = trace
        self._answered = False
        self.refused: tuple[Ref, ...] = ()
        """Stored messages that the model's provider was found to refuse."""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._control = Control()
        reply = address and replace(address, position=len(lasting(context.ask.messages)))
        depth = context.history.last.lineage.depth + 1
        self._started = Started(reply, depth, now, request.profile, request.echo, at_once=request.resumable)
        self._logs = {what: Log(services.table, reply, what) for what in (EVENTS, INPUT)} if reply else {}
        self._lock = threading.Lock()
        """Guards the next three."""
        self._deltas: list[Delta | Restart] = []
        """Without reasoning, which only the turn's own caller is shown."""
        self._told: int | None = None
        """How many of them onlookers have been given. None while there is no onlooker."""
        self._over = threading.Event()

    def __enter__(self) -> Self:
        if self._logs:
            self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        caller, profile, recall = self._request.caller, self._request.profile, self._context.recall
        spent, embedded = self._control.spent, recall.embedding.spent if recall else ()
        if spent or embedded:
            usage.charge(self._services, caller, profile, spent, embedded, self._trace, answered=self._answered)
        try:
            if self._logs:
                self._listener.join()
            for log in self._logs.values():
                log.remove()
        except StoreUnavailable as error:
            self._trace.survive("running", error)

    def events(self) -> Generator[TurnEvent, None, Turn]:
        """`Started`, and a streamed turn's deltas. Returns the turn to store."""
        request, started = self._request, self._started
        yield replace(started, echo=as_seen(request.caller, started.echo))
        answering = answer(self._services, request, self._resolved, self._context, self._trace, self._control)
        try:
            while True:
                if self._keep(delta := next(answering)) and not isinstance(delta, Restart):
                    yield delta
        except StopIteration as end:
            (assembly, reply), self._answered = end.value, True
        finally:
            answering.close()
            with self._lock:
                self._over.set()
        self.refused = assembly.refused
        author = started.address.author if started.address else ""
        turn = answered_turn(request, self._context, assembly, reply, author, started.created_at)
        assert turn.outcome
        # Whoever may count on the events' numbers must get the same ones from the stored turn.
        pieces = pieces_of(self._deltas) if request.resumable or self._told is not None else ""
        return replace(turn, outcome=replace(turn.outcome, pieces=pieces, streamed=request.streamed))

    def _keep(self, delta: Delta | Restart) -> bool:
        """Returns whether the turn's own caller is shown it now."""
        with self._lock:
            if isinstance(delta, Restart) and not self._told:
                self._deltas.clear()
            elif not isinstance(delta, ReasoningDelta):
                self._deltas.append(delta)
            self._control.shown |= self._request.streamed
        return self._request.streamed

    def _listen(self) -> None:
        while not self._over.wait(LOOK_SECONDS):
            try:
                self._look()
            except ServiceError as error:
                self._trace.survive("running", error)

    def _look(self) -> None:
        address, request = self._started.address, self._request
        assert address
        key = SessionKey.of(request.caller.owner, address.session_id)
        for fresh in (False, True):
            head = self._services.sessions.heads.get(key, fresh=fresh)
            if (holder := head and holder_of(head)) and holder.author == address.author:
                break
        else:
            if head is None or head.generation != address.generation:
                self._control.stop.set()  # Nobody can read the rest of a deleted session's reply.
            return
        if holder.stop == STOP or (holder.stop and self._is_marked(holder.stop)):
            self._control.stop.set()
        if holder.shown or holder.followers:
            self._show(with_input=holder.shown == INPUT)

    def _is_marked(self, note: str) -> bool:
        with self._lock:
            said = "".join(delta.text for delta in self._deltas if isinstance(delta, TextDelta))
        return interruption.is_marked(note, self._request.ask.messages, said, again=self._request.sameness)

    def _show(self, *, with_input: bool) -> None:
        events, inputs, until = self._logs[EVENTS], self._logs[INPUT], self._request.deadline
        with self._lock:
            if self._over.is_set():
                return
            news, self._told = self._deltas[self._told or 0 :], len(self._deltas)
            self._control.shown |= bool(news)
        if not events.length:
            events.add(codec.dump(self._started), until)
        if news:
            events.add([plain(delta) for delta in news], until)
        if with_input and not inputs.length:
            inputs.add([codec.dump(turn) for turn in self._input()], until)
        events.flush()
        inputs.flush()

    def _input(self) -> list[Turn]:
        address, now = self._started.address, self._started.created_at
        assert address
        new = (
            replace(message, created_at=message.created_at or now) for message in lasting(self._context.ask.messages)
        )
        return [*self._context.history.drafts, Turn(address.turn, 0, tuple(new), address.author)]
