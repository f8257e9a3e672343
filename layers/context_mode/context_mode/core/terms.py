"""Text to search terms: stems, identifiers, and pairs of characters in scripts that use no spaces.

The word lists are for English and Chinese. Other languages work without, less sharply.
"""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from functools import cache, lru_cache

import Stemmer  # type: ignore[import-not-found]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


STOP_WORDS = words("""
    a about above after again against all almost also although always am an and another any anyone anything
    are aren around as at be because been before being below between both but by can cannot could couldn d
    did didn do does doesn doing don done down during each either else even ever every few for from further
    get gets getting got had hadn has hasn have haven having he her here hers herself him himself his how
    however i if in into is isn it its itself just kind kinds let like likely ll m many me might more most
    much must my myself neither no nor not now of off on once only onto or other others our ours ourselves out
    over own quite rather re really s same shall she should shouldn since so some someone something still such
    t than that the their theirs them themselves then there these they thing things this those though through
    throughout to too under until up upon us ve very via was wasn we were weren what whatever when where
    whether which while who whom whose why will with within without would wouldn yet you your yours yourself
    give help know mention mentioned remember remind said say tell told
""")

# Words of acknowledgement. They are no reason to look anything up.
COURTESIES = words("""
    afternoon ah ahead alright amazing appreciate appreciated awesome brilliant bye cheers continue cool
    evening exactly excellent fine go good goodbye great ha haha hello helpful helps hey hi hmm indeed later
    lol lot makes morning nice night nope oh ok okay perfect please proceed right see sense sorry sounds sure
    thank thanks thx understood welcome well wonderful works wow yeah yep yes
    谢谢 多谢 感谢 你好 您好 再见 拜拜 好的 明白 知道 收到 继续
    不错 没问题 没事 晚安 早上好 辛苦 非常 帮助 棒 懂 行 对 好
""")

# Words about the asking rather than its subject. In a question they count for little.
ASKING = words("""
    ask chat conversation describe detail discuss discussion earlier explain list previous previously question
    recap recommend show suggest summarize summary talk time total type way
    总结 对话 聊天 聊 讨论 之前 刚才 提到 描述 介绍 解释 推荐 建议 问题 情况
""")

# Particles, pronouns and the like. They are no terms, and neither are two of them together.
STOP_CHARACTERS = frozenset(
    "的了着过吗呢吧啊呀哦嗯啦嘛么是在有和与及或也都就还又很太我你您他她它们这那哪谁啥个些一不没把被给让对于之其得来去要会能哈們這個嗎麼沒"
)
STOP_PHRASES = words("""
    什么 怎么样 怎么 怎样 为什么 如何 多少 哪个 哪些 哪里 哪儿 这个 那个 请问 可以 可能 是否 一下 告诉 记得 对于 关于
    因为 所以 但是 如果 然后 而且 或者 还是 已经 觉得 时候 以下
""")

# Forms that a stemmer can't relate. Each group's first word stands for the rest.
IRREGULAR = {
    form: group.split("/")[0]
    for group in words("""
        allergy/allergic
        become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
        child/children choose/chose/chosen come/came draw/drew/drawn drink/drank drive/drove/driven
        eat/ate/eaten fall/fell/fallen feel/felt fight/fought find/found fly/flew/flown foot/feet
        forget/forgot/forgotten go/went/gone/goes grow/grew/grown hear/heard hold/held keep/kept lead/led
        learn/learnt leave/left lend/lent lose/lost make/made man/men meet/met pay/paid person/people
        ride/rode/ridden run/ran see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept
        speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken teach/taught
        think/thought throw/threw/thrown tooth/teeth wear/wore/worn win/won woman/women write/wrote/written
    """)
    for form in group.split("/")[1:]
}

# Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, whose words carry their particles.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
# Python's \w leaves out the vowel signs of Indic scripts.
_LETTERS = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
# These are compiled on first use: wide classes take milliseconds, which a turn in English need not pay.
_RUN = rf"([{_UNSPACED}]+)|({_LETTERS}(?:[-_./:@]{_LETTERS})*)"
_ASCII_RUN = r"()([a-z0-9]+(?:[-_./:@][a-z0-9]+)*)"
_ACCENT = "[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\u00ad\u200b-\u200d\ufeff]"
_STOP_PHRASE = "|".join(sorted(STOP_PHRASES, key=lambda phrase: (-len(phrase), phrase)))
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")
_CAMEL_KEY = re.compile(r'"[a-z]+(?:[A-Z][a-z]*)+(?=":)')
_JOINER = re.compile(r"[-_./:@]")
_DIGIT = re.compile(r"\d")
_CODE_PART = re.compile(r"\d+|\D+")
_SLICE = 200
_WORD_LENGTH = 24
# The stemmer for words that sort before each character.
_SCRIPTS = (
    ("\u0370", "english"),
    ("\u0400", "greek"),
    ("\u0530", "russian"),
    ("\u0600", ""),
    ("\u0700", "arabic"),
)


def terms(text: str) -> list[str]:
    """In order, with repeats. Letter case, accents and width make no difference."""
    if '":' in text:
        text = _CAMEL_KEY.sub(lambda found: f"{found[0]} {re.sub('(?=[A-Z])', ' ', found[0])}", text)
    chunks = text.casefold().replace("\u2019", "'").split()
    return [term for chunk in chunks for term in (_known(chunk) if len(chunk) < _WORD_LENGTH else _read(chunk))]


def _read(chunk: str) -> tuple[str, ...]:
    if "\\" not in chunk:
        return _read_plain(chunk)
    # Tool results are JSON, with escapes. But the "\n" of a path or a formula is none, so it is read both ways.
    chunk = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), chunk)
    return tuple(dict.fromkeys(_read_plain(re.sub(r"\\[nrt]", " ", chunk).casefold()) + _read_plain(chunk.casefold())))


def _read_plain(chunk: str) -> tuple[str, ...]:
    found: list[str] = []
    for unspaced, word in re.findall(_ASCII_RUN, chunk) if chunk.isascii() else re.findall(_RUN, _folded(chunk)):
        found += _pairs(unspaced) if unspaced else _stems([word]) if word.isalpha() else _compound(word)
    return tuple(found)


_known = lru_cache(maxsize=16_384)(_read)


def _compound(word: str) -> list[str]:
    """An identifier is found whole, however it is punctuated, and by its longer parts."""
    parts = _JOINER.split(word)
    if not _DIGIT.search(word):
        joined = ["".join(parts)]
        return _stems(parts) + (joined if "@" in word or "_" in word else _stems(joined) if "-" in word[:3] else [])
    pieces = [piece for part in parts for piece in _CODE_PART.findall(part) if len(piece) > 3]
    if word[-2:] in ("st", "nd", "rd", "th") and word[:-2].isdigit():
        return _stems([word[:-2]])
    return list(dict.fromkeys(_stems(["".join(parts), *parts, *pieces])))


def _stems(words: list[str]) -> list[str]:
    return [_stem(IRREGULAR.get(word, word)) for word in words if word not in STOP_WORDS]


def _stem(word: str) -> str:
    if not word.isalpha():
        return word.lstrip("0") or "0"
    language = "english" if word.isascii() else next((name for end, name in _SCRIPTS if word < end), "")
    # A stemmer is cheap to make, and can't be shared between threads.
    return str(Stemmer.Stemmer(language, 0).stemWord(word)) if language else word


def is_identifier(term: str) -> bool:
    return len(term) > 4 and _DIGIT.search(term) is not None


def is_unspaced(term: str) -> bool:
    return not term.isascii() and re.match(f"[{_UNSPACED}]", term) is not None


def has_particle(term: str) -> bool:
    return not (term.isascii() or _PARTICLES.isdisjoint(term))


def key(term: str) -> int:
    """What the index holds in a term's place. The same in every process."""
    return zlib.crc32(term.encode())


def _folded(text: str) -> str:
    # In slices, because normalizing takes time by the square of the longest run of combining marks.
    slices = (unicodedata.normalize("NFKD", text[at : at + _SLICE]) for at in range(0, len(text), _SLICE))
    return "".join([unicodedata.normalize("NFC", re.sub(_ACCENT, "", piece)) for piece in slices]).casefold()


def _pairs(run: str) -> list[str]:
    """Neighbouring characters in pairs, and each Han or Hangul character alone, since it may be a word."""
    found = []
    for piece in re.split(_STOP_PHRASE, run):
        for at, character in enumerate(piece):
            if character not in STOP_CHARACTERS:
                if at and piece[at - 1] in STOP_CHARACTERS:
                    found.append(piece[at - 1 : at + 1])
                found.append(piece[at : at + 2])
                if character >= "\u3400":
                    found.append(character)
    return found


_END = 1_500
_MAX_TERMS = 48

_COURTESY = "|".join(sorted((word for word in COURTESIES if not word.isascii()), key=len)[::-1])
_PARTICLES = STOP_CHARACTERS.union(map(chr, range(0x3041, 0x3097)))  # And hiragana.
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+")


@dataclass(frozen=True, slots=True)
class Topic:
    terms: dict[str, float]
    """Each with how much it counts. Empty for a mere acknowledgement."""
    names: frozenset[str]
    """Those of the terms that pick out one thing: proper names and identifiers."""

    @property
    def subject(self) -> list[str]:
        """The terms that say what it is about: no lone character, particle or word of asking."""
        full = [term for term, weight in self.terms.items() if weight == 1 and not has_particle(term)]
        return full or [term for term, weight in self.terms.items() if len(term) == 1 and weight == 0.5]


@cache
def _asking(in_ascii: bool) -> frozenset[str]:
    return frozenset(terms(" ".join(word for word in ASKING if word.isascii() == in_ascii)))


def ends(text: str) -> str:
    """Of a long message, the question is at one end or the other."""
    return f"{text[:_END]} {text[-_END:]}" if len(text) > 2 * _END else text


def read_question(text: str) -> Topic:
    text = ends(text)
    spaced = text if text.isascii() else re.sub(_COURTESY, " ", text)
    substance = (word for word in _WORD.findall(spaced.casefold()) if word not in COURTESIES)
    found = list(dict.fromkeys(terms(text))) if any(map(terms, substance)) else []
    if len(found) > _MAX_TERMS:
        from_both_ends = [term for pair in zip(reversed(found), found, strict=True) for term in pair]
        found = sorted(dict.fromkeys(from_both_ends), key=lambda term: not is_identifier(term))[:_MAX_TERMS]
    names = set(terms(" ".join(_NAME.findall(text))))
    return Topic(
        {term: 0.2 if term in _asking(term.isascii()) else 0.5 if len(term) == 1 else 1.0 for term in found},
        frozenset(term for term in found if term in names or is_identifier(term)),
    )
