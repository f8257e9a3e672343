"""The models: `gateway` is the way to all of them, and a `Control` steers one call and tells what it spent."""

import threading
from dataclasses import dataclass, field

from context_mode.core.messages import Part
from context_mode.core.replies import Usage


@dataclass
class Control:
    background: bool = False
    """Nobody waits for the reply. Such calls have breakers of their own, and never open chat's."""
    probe: bool = False
    """The reply is of no use: the call only finds out whether the prompt's content is refused."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Set from any thread. The connection closes, and the reply so far follows, with the finish `cancelled`."""
    shown: bool = False
    """The consumer sets it once a delta has reached anyone. Until then a failed call may be made again."""
    spent: list[Usage] = field(default_factory=list)
    """What each call that gave any output, or was stopped, has used: as reported, or else estimated."""
    left_out: list[Part] = field(default_factory=list)
    """The stored attachments for which the model that answered was shown a note."""
