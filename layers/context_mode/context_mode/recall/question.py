"""What the wording says of a turn's input, and of a message that is indexed. The cues are for English and Chinese."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from context_mode.core.messages import Role
from context_mode.core.terms import COURTESIES, Topic, ends, read_question, terms
from context_mode.recall.dates import periods, without_relative_dates

# A message's traits. The bits are stored, and earlier releases gave those between them a meaning.
USER = 1
LASTING = 32 | 64
"""A standing instruction or a preference: "always answer in metric units"."""
OF_OTHER = 512
"""It says "you" more than "I"."""
TOOL = 1024


class _Cue(NamedTuple):
    """Patterns for text in lower case. Each is compiled on first use, so English never pays for the second."""

    english: str
    chinese: str

    def times(self, text: str) -> int:
        return len(re.findall(self.english, text)) + (0 if text.isascii() else len(re.findall(self.chinese, text)))


_FIRST_PERSON = _Cue(r"\b(?:i|my|me|we|our)\b", "我")
_SECOND_PERSON = _Cue(r"\byour?\b", "[你您]")
_LASTING = _Cue(
    r"(?:^|[.!:] )(?:please )?(?:always|never|from now on|remember)\b|prefer|favou?rite",
    "以后[请都]|从现在起|记住|一律|[最更]喜欢|偏好|偏爱",
)
_ADVICE = r"(?:advice|tips|suggest|recommend)"
_REPLY = _Cue(
    r"(?:\bdid|'d) (?:you|u)\b|\b(?:you|u) (?:said|told|gave|wrote|\w+[^e]ed)\b|\b(?:what was|what were|repeat) your\b"
    rf"|\b(?:what was|what were|remind me)\b.{{0,30}}{_ADVICE}|{_ADVICE}.{{0,40}}\bagain\W*$",
    "你(?:之前|刚才|上次|说|给我|的(?:建议|推荐)是|(?:建议|推荐)(?:[了过的]|.{0,20}来着))",
)
_LAST_TIME = _Cue(r"\blast time\b", "上次|上回")
_RECOLLECTS = _Cue(
    r"\b(?:mentioned|discussed|remember|remind me|recap|summar|earlier|previous|again\?|(?:did|have|had) (?:i|we)\b"
    r"|(?:our|this) (?:conversation|chat\b))",
    "之前|刚才|上次|记得|[说提聊讲问]过|提到|来着|总结|我们的(?:对话|聊天)",
)
_OWN = _Cue(r"\b(?:my|our)\b", "(?<![帮给诉])我|[那这][个家位次款]")
_WANTS_HELP = _Cue(
    r"\b(?:(?:can|could|would) you|(?:how do|can|could|should|would) i\b|help|suggest|recommend|please|tips|advice)",
    "帮|推荐|建议|怎么[^样]|应该",
)
_SENTENCE_END = _Cue(r"\w{3}[.!] ", r"[。！]\S")
_SELF = re.compile(r"\b(?:i|we)\b")
_HOW_TO = re.compile(r"how (?:do|can) i\b")
_OPENS_ASKING = re.compile(r"(?:wh\w+|how|is|are|was|were|do|does|did|has|have|can|could|would|will|should)\b")
_SENTENCE = re.compile(r"(.*?)(?:([?\uff1f])|[.!] |\u3002|\uff01|$)")
_SHORT_BYTES = 130
_OPENING = 400
"""How a message opens says what it is."""


def traits_of(role: Role, text: str) -> int:
    """What kind of message this is, whatever the question."""
    opening, user = text[:_OPENING].casefold(), role == "user"
    yours = _SECOND_PERSON.times(opening)
    return (
        USER * user
        | TOOL * (role == "tool")
        | LASTING * (user and _LASTING.times(opening) > 0)
        | OF_OTHER * (yours > 0 and yours > _FIRST_PERSON.times(opening))
    )


def _of_the_user(text: str) -> bool:
    return bool((_SELF.search(text) and not _HOW_TO.match(text)) or _OWN.times(text))


@dataclass(frozen=True)
class Question:
    text: str
    """In lower case."""
    topic: Topic
    today: int
    """The day on which it is asked."""

    @classmethod
    def of(cls, text: str, today: int) -> "Question":
        lower, topic = " ".join(ends(text).casefold().replace("\u2019", "'").split()), read_question(text)
        if (rest := without_relative_dates(lower)) != lower:
            # "Two weeks ago" is about a date, and not about weeks.
            others = set(terms(rest))
            topic = replace(topic, terms={term: share for term, share in topic.terms.items() if term in others})
        return cls(lower, topic, today)

    @classmethod
    def literal(cls, text: str, today: int) -> "Question":
        """As typed into a search box, where a courtesy is a word like any other."""
        weights = {term: 0.5 if len(term) == 1 else 1 for term in terms(ends(text))}
        return cls(ends(text).casefold(), Topic(weights, frozenset()), today)

    @property
    def is_empty(self) -> bool:
        """There is nothing to look for, as in "thanks"."""
        return not (self.topic.terms or (self.is_direct and periods(self.text, self.today)))

    @cached_property
    def of_last_time(self) -> bool:
        """It asks about the conversation before this one, and names no subject."""
        if not _LAST_TIME.times(self.text):
            return False
        return not read_question(re.sub("|".join(_LAST_TIME), " ", self.text)).subject

    @cached_property
    def is_direct(self) -> bool:
        """It is a question or a request and little else, or recalls the conversation. Other input moves the chat on."""
        text = self.text
        if _OPENS_ASKING.match(text) or self.recollects:
            return True
        short = len(text.encode(errors="replace")) <= _SHORT_BYTES and not _SENTENCE_END.times(text)
        return short and ("?" in text or "？" in text or not (text[-1:] in ".!。！" and _FIRST_PERSON.times(text[:8])))

    @cached_property
    def worth(self) -> int:
        """How many old messages it is worth at most. Thanks, or a question in return, go on from the window."""
        if self.is_direct:
            return 1_000
        asked = " ".join(sentence for sentence, mark in _SENTENCE.findall(self.text) if mark)
        if not (asked or self.wants_help):
            return 3
        goes_on = self.text.partition(" ")[0].strip(",.!") in COURTESIES
        return 22 if (not asked or _WANTS_HELP.times(asked) or _of_the_user(asked)) and not goes_on else 5

    @cached_property
    def looks_back(self) -> bool:
        """It speaks of the conversation, or of the user."""
        return _of_the_user(self.text) or self.recollects

    @property
    def personal(self) -> bool:
        """It is about the user, and not about what the assistant told them."""
        return _FIRST_PERSON.times(self.text) > 0 and not self.of_reply

    @cached_property
    def of_reply(self) -> bool:
        """It is about what the assistant said."""
        return _REPLY.times(self.text) > 0

    @cached_property
    def wants_help(self) -> bool:
        """It asks for something new, to which standing instructions and preferences apply."""
        return _WANTS_HELP.times(self.text) > 0 and not self.recollects

    @cached_property
    def recollects(self) -> bool:
        """It asks what was said."""
        return self.of_reply or _RECOLLECTS.times(self.text) > 0
