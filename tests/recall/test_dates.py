from datetime import date

import pytest

from context_mode.core.recalled import EPOCH
from context_mode.recall.dates import day_of, periods

WEDNESDAY = (date(2024, 1, 17) - EPOCH).days


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("the day before yesterday", "2024-01-15", ""),
        ("last wednesday", "2024-01-10", ""),
        ("last monday", "2024-01-15", ""),
        ("next monday", "2024-01-22", ""),
        ("last week", "2024-01-08", "2024-01-14"),
        ("last weekend", "2024-01-13", "2024-01-14"),
        ("last month", "2023-12-01", "2023-12-31"),
        ("last march", "2023-03-01", "2023-03-31"),
        ("last january", "2023-01-01", "2023-01-31"),
        ("last year", "2023-01-01", "2023-12-31"),
        ("two weeks ago", "2023-12-31", "2024-01-06"),
        ("in the past 10 days", "2024-01-07", "2024-01-17"),
        ("in may", "2024-05-01", "2024-05-31"),
        ("march 2023", "2023-03-01", "2023-03-31"),
        ("the 3rd of may, 2021", "2021-05-03", ""),
        ("february 29th", "2024-02-29", ""),
        ("2 days back", "2024-01-15", ""),
        ("on oct. 9", "2024-10-09", ""),
        ("2nd sept 2021", "2021-09-02", ""),
        ("上礼拜五", "2024-01-12", ""),
        ("三月", "2024-03-01", "2024-03-31"),
        ("十一月二十三号", "2024-11-23", ""),
        ("去年十一月", "2023-11-01", "2023-11-30"),
        ("上周三", "2024-01-10", ""),
        ("去年3月", "2023-03-01", "2023-03-31"),
        ("两天前", "2024-01-15", ""),
    ],
)
def test_a_text_names_its_days(text, first, last):
    found = [tuple(day_of(day).isoformat() for day in period) for period in periods(text, WEDNESDAY)]
    assert found == [(first, last or first)]


@pytest.mark.parametrize(
    "text",
    ["you may go", "february 30", "2024-13-01", "0000-01-01", "13月", "the last day", "ask jan", "三个月", "每周一"],
)
def test_what_is_no_date_names_none(text):
    assert periods(text, WEDNESDAY) == []


@pytest.mark.parametrize(
    ("text", "last"), [("on friday", 12), ("周一", 15), ("on wednesday", 10), ("over the weekend", 13)]
)
def test_a_bare_day_of_the_week_is_the_last_or_the_next(text, last):
    assert [day_of(period.first).day for period in periods(text, WEDNESDAY)] == [last, last + 7]
