from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import Cron, Timeline
from tests.schedules.support import at, fires, local


def test_a_skipped_time_fires_once_at_the_end_of_the_gap():
    cron = Cron("0 30 2 * * ?", timezone="Europe/Zurich")
    assert fires(cron, "2022-03-27T00:00+01:00", 2) == [
        at("2022-03-27T03:00+02:00"),
        at("2022-03-28T02:30+02:00"),
    ]
    assert cron.notes(at("2022-03-01")) == [
        "Daylight saving: on 2022-03-27 clocks in Europe/Zurich go forward from 02:00 to 03:00, "
        "and 02:30 does not exist: it fires once, at 03:00.",
        "Daylight saving: on 2022-10-30 clocks in Europe/Zurich go back from 03:00 to 02:00, "
        "and 02:30 comes twice: it fires once, the first time.",
    ]


def test_an_hourly_cron_fires_in_both_copies_of_a_repeated_hour():
    cron = Cron("0 * * * *", timezone="US/Pacific")
    assert fires(cron, "2026-11-01T08:00", 2) == [at("2026-11-01T09:00"), at("2026-11-01T10:00")]
    assert "follows elapsed time" in cron.notes(at("2026-10-01"))[0]


def test_midnight_after_a_weekend_with_a_clock_change():
    cron = Cron("0 0 * * MON-FRI", timezone="US/Central")
    assert cron.next_after(at("2021-03-12T00:00:01-06:00")) == at("2021-03-15T00:00-05:00")
    assert cron.notes(at("2021-03-12")) == []


@pytest.mark.parametrize(
    ("expression", "dialect", "day"),
    [("30 7 * * 4", "unix", "Thursday"), ("0 30 7 ? * 4", "quartz", "Wednesday")],
)
def test_a_numbered_weekday_is_named_with_its_dialect(expression, dialect, day):
    cron = Cron(expression)
    assert (cron.dialect, local(cron, "2027-01-01", 1, "%A")) == (dialect, [day])
    assert cron.describe() == f"At 07:30, on {day} (UTC)"
    (note,) = cron.notes(at("2027-01-01"))
    assert f"4 means {day}: in the {dialect} dialect" in note


def test_six_fields_with_no_question_mark_are_ambiguous():
    with pytest.raises(InvalidInput, match="ambiguous") as refused:
        Cron("*/30 * * * * *")
    assert 'write "*/30 * * * * ?" for Quartz, or set dialect = "spring"' in str(refused.value)


def test_unix_takes_either_day_field_and_says_so():
    cron = Cron("0 22 1-7 * SAT")
    assert local(cron, "2027-01-06", 5, "%d") == ["06", "07", "09", "16", "23"]
    assert "on days 1 to 7 of the month, and also on every Saturday" in cron.describe()
    assert "either day field" in cron.notes(at("2027-01-01"))[0]


def test_nearest_weekday():
    assert Cron("0 0 12 15W * ?").next_after(at("2024-05-15T12:00")) == at("2024-06-14T12:00")


@pytest.mark.parametrize("expression", ["0 0 0 30 2 ?", "0 0 0 31W 4 ?", "0 0 0 29 2 ? 2027"])
def test_an_expression_that_matches_no_date_is_refused_by_check(expression):
    with pytest.raises(InvalidInput, match="can never fire"):
        Timeline(Cron(expression)).check(at("2027-01-01"))


def test_an_expression_whose_fires_are_past_is_accepted_as_finished():
    line = Timeline(Cron("0 0 0 1 1 ? 2020"))
    line.check(at("2027-01-01"))
    assert line.next_after(at("2027-01-01")) is None


@pytest.mark.parametrize(
    ("expression", "description"),
    [
        ("0 4 * * * ?", "Every hour, at 4 minutes past the hour"),
        ("*/45 * * * *", "Every hour, at 0 and 45 minutes past the hour"),
        ("*/5 * * * *", "Every 5 minutes"),
        ("* * * * * ?", "Every second"),
        ("@hourly", "Every hour"),
        ("1 * * * *", "Every hour, at 1 minute past the hour"),
        ("0 */2 * * *", "Every 2 hours, every day"),
        ("0 9-17 * * *", "Every hour from 09:00 to 17:00, every day"),
        ("15 1-23/2 * * *", "Every 2 hours from 01:15 to 23:15, every day"),
        ("13 16-4 * * *", "At 13 minutes past the hour, in hours 0 to 4 and 16 to 23, every day"),
        ("*/7 * * * *", "Every 7 minutes from 0 to 56 past the hour"),
        ("*/15 9-17 * * *", "Every 15 minutes, between 09:00 and 17:59, every day"),
        ("* 9,10 * * *", "Every minute, between 09:00 and 10:59, every day"),
        ("*/10 5 * * * ?", "Every 10 seconds, at 5 minutes past the hour"),
        ("@daily", "At 00:00, every day"),
        ("5 * * * * ?", "Every minute, at 5 seconds past the minute"),
        ("0,30 9,17 * * *", "At 09:00, 09:30, 17:00 and 17:30, every day"),
        ("*/10 9,17 * * *", "Every 10 minutes, in hours 9 and 17, every day"),
        ("0 0 */2 * *", "At 00:00, on days 1, 3, 5 and so on to 31 of the month"),
        ("0 30 23 ? * MON-FRI", "At 23:30, on Monday to Friday"),
        ("0 0 22-2/2 ? * 1", "At 00:00, 02:00 and 22:00, on Sunday"),
        ("0 15 10 ? * 6L 2027", "At 10:15, on the last Friday of the month, in 2027"),
        (
            "0 0 9 LW 3/3 ?",
            "At 09:00, on the last weekday of the month, in March, June, September and December",
        ),
        (
            "0 0 9 L-2W * ?",
            "At 09:00, on the weekday nearest 2 days before the last day of the month",
        ),
        ("0 9 */10 * MON", "At 09:00, on days 1, 11, 21 and 31 of the month, but only on Monday"),
    ],
)
def test_descriptions(expression, description):
    assert Cron(expression).describe() == f"{description} (UTC)"


@pytest.mark.parametrize(
    ("expression", "dialect", "quartz"),
    [
        ("*/30 * * * * *", "spring", "*/30 * * * * ?"),
        ("0 0 9 * * 1", " Spring", "0 0 9 ? * MON"),
        ("0 0 9 ? * 0,7", "spring", "0 0 9 ? * SUN"),
        ("0 0 9 * * SUN-TUE", "spring", "0 0 9 ? * SUN-TUE"),
        ("0 0 9 * * */2", "spring", "0 0 9 ? * MON,WED,FRI,SUN"),
        ("0 0 0 * * 5L", "spring", "0 0 0 ? * FRIL"),
        ("0 0 0 ? * 5#2", "spring", "0 0 0 ? * FRI#2"),
        ("@weekly", "spring", "0 0 0 ? * SUN"),
        ("cron(15 10 ? * 6L 2027-2028)", "AWS", "0 15 10 ? * FRIL 2027-2028"),
        ("0/10 20-2 ? * 2-6 *", "aws", "0 0/10 20-2 ? * MON-FRI"),
        ("0 9 * * FRI-SUN", "unix", "0 0 9 ? * FRI,SAT,SUN"),
        ("0 9 * * SAT-MON", "unix", "0 0 9 ? * SAT,SUN,MON"),
        ("*/60 */24 * * *", "unix", "0 0 0 * * ?"),
        ("0 0 9 ? * MONDAY-FRIDAY", "quartz", "0 0 9 ? * 2,3,4,5,6"),
        ("0 0 9 ? * MON-FRI/2", "quartz", "0 0 9 ? * 2,4,6"),
    ],
)
def test_each_dialect_has_its_own_meaning(expression, dialect, quartz):
    expected = fires(Cron(quartz), "2027-01-01", 12)
    assert len(expected) == 12
    assert fires(Cron(expression, dialect=dialect), "2027-01-01", 12) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "0 0 9 * * ? 2027 x",
        "0 0 9 * * ? 24",
        *(
            f"0 0 {hour} * * ?"
            for hour in ["10pm", "9:30", "1.5", "*5", "*/0", "99", "L", "\u0663"]
        ),
        *(f"0 {minute} 9 * * ?" for minute in ["1-3-5", "0/15/2", "1,,2", "1,", "/"]),
        *(f"0 0 9 {day} * ?" for day in ["1W,15W", "0W", "L,1", "?,1"]),
        *(f"0 0 9 ? * {day}" for day in ["MONKEY", "2#1,6", "2-6L", "MON-FRI#2", "2#6"]),
    ],
)
def test_malformed_text_is_refused(expression):
    with pytest.raises(InvalidInput, match="not valid in the quartz dialect"):
        Cron(expression)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("0 61 9 * * ?", "minute is '61'; use 0 to 59"),
        ("0 9 * * THUR", "did you mean 'THU'"),
        ("0 12 * * ? *", 'set dialect = "aws"'),
        ("cron(0 12 * * ? *)", 'set dialect = "aws"'),
        ("0 9 L * *", 'write "0 0 9 L * ?" for Quartz'),
        ("0 0 9 * * MON", 'write "0 0 9 ? * MON" for Quartz'),
        ("*/90 * * * *", "every for a longer interval"),
        ("@dayly", "did you mean '@daily'"),
        ("@every 5m", "use every"),
        ("rate(5 minutes)", "use every"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "put the zone in timezone"),
        ("0 9 * * * /usr/bin/backup", "keep only its first five fields"),
        ("1," * 600 + "2 * * * *", "at most 1,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_the_fix(expression, advice):
    with pytest.raises(InvalidInput) as refused:
        Cron(expression)
    assert advice in str(refused.value)


def test_threads_may_share_one_expression():
    cron = Cron("7 11 * * * ?")
    hours = [at("2031-01-01") + timedelta(hours=n) for n in range(4000)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(cron.next_after, hours))
    assert found == [hour + timedelta(minutes=11, seconds=7) for hour in hours]


@pytest.mark.parametrize("days", ["31W *", "30W APR", "28W 2", "L-3W *"])
def test_spring_refuses_the_nearest_weekdays_that_it_does_not_share_with_quartz(days):
    with pytest.raises(InvalidInput, match=r'not valid in the spring.*LW.*dialect = "quartz"'):
        Cron(f"0 0 9 {days} ?", dialect="spring")
    Cron("0 0 9 30W JAN ?", dialect="spring")
