"""The days that a text speaks of, in English or Chinese. A day is a number of days since the epoch, in UTC."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from typing import NamedTuple

from context_mode.core.recalled import EPOCH

_MOST = 6
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_ONE_TO_TWELVE = (
    "one two three four five six seven eight nine ten eleven twelve",
    "一 二 三 四 五 六 七 八 九 十 十一 十二",
)
_NUMBERS = {word: number for words in _ONE_TO_TWELVE for number, word in enumerate(words.split(), 1)}
_NUMBERS |= {
    f"{tens}十{ones}": 10 * n + _NUMBERS.get(ones, 0)
    for n, tens in enumerate(("", "二", "三"), 1)
    for ones in ("", *"一二三四五六七八九")
}
_NUMBERS |= {"a": 1, "couple of": 2, "couple": 2, "few": 3, "两": 2, "几": 3, "日": 7, "天": 7}
_DAYS_AHEAD = {"day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0, "tonight": 0}
_DAYS_AHEAD |= {"this morning": 0, "tomorrow": 1, "前天": -2, "昨天": -1, "昨晚": -1, "今天": 0, "明天": 1, "后天": 2}
_STEPS = {"last": -1, "past": -1, "this": 0, "next": 1, "上": -1, "去": -1, "这": 0, "本": 0, "今": 0, "下": 1, "明": 1}
_LENGTHS = {"day": 1, "week": 7, "weekend": 7, "month": 30, "year": 365}
_LENGTHS |= {"天": 1, "周": 7, "星期": 7, "礼拜": 7, "周末": 7, "月": 30, "年": 365}

_NUMBER = rf"\d{{1,3}}|{'|'.join(sorted(_NUMBERS.keys() - set('日天'), key=len, reverse=True))}"
_MONTH, _DAY = "|".join(_MONTHS), r"\d\d?(?=st|nd|rd|th|\b)"
_SHORT_MONTH = "|".join(month[:3] for month in _MONTHS if month != "may") + "|sept"
_WEEKDAY, _WEEK = "|".join(_WEEKDAYS), "周|星期|礼拜"
# Each pattern has a cue, without which it can't match. Looking for those is many times quicker, and spares
# compiling the rest.
_FORMS = [
    (cues.split("|"), f"(?a){pattern}")
    for cues, pattern in (
        ("|".join(_DAYS_AHEAD), f"(?P<near>{'|'.join(_DAYS_AHEAD)})"),
        (" ago| back", rf"\b(?P<ago>{_NUMBER}) (?P<unit>day|weekend|week|month|year)s? (?:ago|back)\b"),
        ("前", rf"(?P<ago>{_NUMBER})个?(?P<unit>天|{_WEEK}|月|年)[之以]?前"),
        ("last |past ", rf"\b(?:last|past) (?P<within>{_NUMBER}) (?P<unit>day|week|month)s"),
        (
            "last |past |this |next ",
            rf"\b(?P<step>last|past|this|next) (?:(?P<unit>weekend|week|month|year)|(?P<weekday>{_WEEKDAY})"
            rf"|(?P<month>{_MONTH}))\b(?! of)",
        ),
        (
            f"{_WEEK}|月",
            f"(?P<step>[上这本下])个?(?:(?:{_WEEK})(?P<of_week>[一二三四五六日天])|(?P<unit>周末|{_WEEK}|月))",
        ),
        ("day|weekend", rf"\b(?:on|over the|at the) (?P<nearest>{_WEEKDAY}|weekend)\b"),
        (_WEEK, f"(?<![上这本下每个一两])(?:{_WEEK})(?P<nearest>[一二三四五六日天])"),
        ("年", rf"(?P<step>[去今明])(?P<unit>年)(?:(?P<month>{_NUMBER})月)?"),
        ("-|/", r"(?<!\d)(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)"),
        (
            "月",
            rf"(?:(?P<year>\d{{4}})年|(?<![年\d十]))(?P<month>\d\d?|十[一二]?|[一二三四五六七八九])月(?:(?P<day>{_NUMBER})[日号])?",
        ),
        (
            _SHORT_MONTH,
            rf"\b(?:(?P<before>\d\d?)(?:st|nd|rd|th)? )?(?P<month>{_SHORT_MONTH})\b\.?"
            rf"(?(before)| (?P<day>{_DAY})[a-z]*)(?:,? (?P<year>\d{{4}}))?",
        ),
        (
            _MONTH,
            rf"\b(?:(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?|(?P<within_it>in |of ))?(?<!last )(?<!next )(?<!this )"
            rf"(?P<month>{_MONTH})\b(?:,? (?P<day>{_DAY})[a-z]*)?(?:,? ?(?P<year>\d{{4}}))?",
        ),
    )
]


class Period(NamedTuple):
    first: int
    last: int

    @property
    def marks(self) -> list[str]:
        """The terms under which a message that speaks of this period is indexed. A year is too vague to have any."""
        length = self.last - self.first
        if length > 31:
            return []
        return (
            [f"@{self.first}"] if not length else [f"@w{day // 7}" for day in range(self.first + 1, self.last + 1, 6)]
        )


def periods(text: str, today: int, years: Iterable[int] = ()) -> list[Period]:
    """`text` is in lower case, and was written `today`. A date with no year stands in each of `years`, or today's."""
    years = list(years) or [day_of(today).year]
    found: list[Period] = []
    for cues, form in _FORMS:
        if any(cue in text for cue in cues):
            for match in islice(re.finditer(form, text), _MOST):
                with suppress(ValueError, OverflowError):  # No such day.
                    found += _meant({name: part for name, part in match.groupdict().items() if part}, today, years)
    return list(dict.fromkeys(found))


def without_relative_dates(text: str) -> str:
    """What may be matched as a word too stays: a month, or the day of the week."""
    for cues, form in _FORMS:
        if "<year>" not in form and "<nearest>" not in form and any(cue in text for cue in cues):
            text = re.sub(form, " ", text)
    return text


def day_of(day: int) -> date:
    return EPOCH + timedelta(day)


def _meant(said: dict[str, str], today: int, years: list[int]) -> Iterator[Period]:
    length = _LENGTHS.get(said.get("unit", ""), 0)
    if "near" in said:
        yield _days(today + _DAYS_AHEAD[said["near"]], 1)
    elif "ago" in said:
        # People round: "two weeks ago" is give or take half a week.
        middle, slack = today - _number(said["ago"]) * length, length // 2 or said["ago"] in ("few", "几")
        yield Period(middle - slack, middle + slack)
    elif "within" in said:
        yield Period(today - _number(said["within"]) * length, today)
    elif "nearest" in said:
        # Only the tense would tell the last from the next.
        name = said["nearest"]
        weekday = 5 if name == "weekend" else _WEEKDAYS.index(name) if name.isascii() else _number(name) - 1
        last = today - (day_of(today).weekday() - weekday - 1) % 7 - 1
        yield from (_days(day, 1 + (name == "weekend")) for day in (last, last + 7))
    elif "step" in said:
        yield _stepped(said, length, today)
    elif said != {"month": "may"} and 1 <= _number(said["month"]) <= 12:
        month, day = _number(said["month"]), said.get("day") or said.get("before")
        for year in [int(said["year"])] if "year" in said else years:
            yield _days((date(year, month, _number(day)) - EPOCH).days, 1) if day else _month(year, month)


def _stepped(said: dict[str, str], length: int, today: int) -> Period:
    """The last, this or the next of something."""
    step, now = _STEPS[said["step"]], day_of(today)
    monday = today - now.weekday()
    if "weekday" in said:
        day = monday + _WEEKDAYS.index(said["weekday"])
        return _days(day + 7 * step * ((day - today) * step <= 0), 1)
    if "of_week" in said:
        return _days(monday + 7 * step + _number(said["of_week"]) - 1, 1)
    if "month" in said:
        month = _number(said["month"])
        return _month(now.year + step * bool(length or (month - now.month) * step <= 0), month)
    if said["unit"] in ("weekend", "周末"):
        return _days(monday + 7 * step + 5, 2)
    if said["step"] == "past":
        return Period(today - length, today)
    if length == 7:
        return _days(monday + 7 * step, 7)
    if length == 30:
        return _month(now.year, now.month + step)
    return Period(_month(now.year + step, 1).first, _month(now.year + step, 12).last)


def _number(word: str) -> int:
    return int(word) if word.isdigit() else _NUMBERS.get(word) or [month[:3] for month in _MONTHS].index(word[:3]) + 1


def _days(first: int, count: int) -> Period:
    return Period(first, first + count - 1)


def _month(year: int, month: int) -> Period:
    """The month may be 0 or 13."""
    first, after = ((date(year + m // 12, m % 12 + 1, 1) - EPOCH).days for m in (month - 1, month))
    return Period(first, after - 1)
