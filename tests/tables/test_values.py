"""Dates, times, numbers and keys, as they may be typed."""

import numpy as np
import pandas as pd
import pytest

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import Column, OneOf, OtherNumbers, is_escaped, match_keys, write_csv

DATE, TIME, VISITS = Column("date", "date"), Column("time", "time"), Column("visits", "count")
POINT = [Column("lat", "latitude"), Column("lon", "longitude")]


def column(name, cells, delimiter=","):
    """A file with these cells in one column, beside another."""
    return f"{name}{delimiter}other\n" + "".join(f'"{cell}"{delimiter}x\n' for cell in cells)


def test_each_spelling_of_a_date(load, length):
    cells = ["2020-04-03", "20200403", "2020/04/03", "2020-04-03 00:00:00", "2020.4.3", "2020-04-03T00:00:00.000Z"]
    cells += ["3 Apr 2020", "03-APR-20", "April 3, 2020", "Friday, April 3, 2020", "2020-04-03T23:30:00-05:00"]
    cells += ["2.0200403E+07"]
    assert load(column("date", cells), [DATE])["date"].tolist() == [pd.Timestamp("2020-04-03")] * len(cells)


@pytest.mark.parametrize(
    "cells", [["04/03/2020", "04/13/2020"], ["03.04.2020", "13.04.2020"], ["4/3/20 0:00", "4/13/20 12:00 AM"]]
)
def test_one_date_settles_the_order_of_its_column(load, length, cells):
    assert load(column("date", cells), [DATE])["date"].astype(str).tolist() == ["2020-04-03", "2020-04-13"]


@pytest.mark.parametrize(
    "cells", [["03/04/2020", "04/04/2020"], ["13/04/2020", "04/13/2020"], ["20-04-03"], ["2020-02-30"], ["43924"]]
)
def test_doubtful_dates_ask_for_a_format(load, cells):
    with pytest.raises(InputError, match=r"data row \d, column `date`.*`date_format`"):
        load(column("date", cells), [DATE])


def test_date_format_and_dates_in_several_columns(load):
    third = pd.Timestamp("2020-04-03")
    assert load(column("date", ["03/04/2020"]), [DATE], date_format="%d/%m/%Y")["date"][0] == third
    assert load("Y,M,D\n2020,4,3\n", [DATE], columns={"date": ["Y", "M", "D"]})["date"][0] == third
    assert load("year,month,day\n2020,4,3\n", [DATE])["date"][0] == third
    assert load("d,c\n2020-04-03,1:30 PM\n", [TIME], columns={"time": ["d", "c"]})["time"][0].hour == 13
    with pytest.raises(InputError, match="`date_format`"):
        load(column("date", ["03/04/2020"]), [DATE], date_format="%Q")


def test_times_become_local(load, length):
    cells = ["2020-04-02T15:00:00Z", "2020-04-02 15:00 UTC", "2020-04-02 11:30:00-03:30", "2020-04-03 00:00:00"]
    cells += ["Thu Apr 02 15:00:00 +0000 2020", "1585839600", "1585839600000", "2020-04-03T00:00:00.000+0900"]
    assert set(load(column("time", cells), [TIME], zone="Asia/Tokyo")["time"]) == {pd.Timestamp("2020-04-03")}


def test_summer_time_and_a_table_in_utc(load):
    text = column("time", ["2020-01-01 12:00", "2020-07-01 12:00"])
    assert load(text, [TIME], zone="America/New_York", timezone="UTC")["time"].dt.hour.tolist() == [7, 8]
    aware = pd.DataFrame({"time": pd.to_datetime(["2020-07-01 12:00"]).tz_localize("Europe/Paris")})
    assert load(aware, [TIME], zone="America/New_York")["time"][0].hour == 6


@pytest.mark.parametrize(
    ("wanted", "cell", "options"),
    [
        (TIME, "2020-04-02T15:00:00Z", {}),
        (TIME, "1585839600", {}),
        (TIME, "2020-04-02 15:00", {"timezone": "UTC"}),
        (DATE, "2020-04-02T15:00:00Z", {}),
    ],
)
def test_utc_needs_the_city_s_zone(load, wanted, cell, options):
    with pytest.raises(InputError, match="`timezone`"):
        load(column(wanted.name, [cell]), [wanted], **options)


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["5", "1,234"], ",", [5, 1234]),
        (["5", "1.234", "1.234.567"], ";", [5, 1234, 1234567]),
        (["1,234", "2,5"], ";", [1.234, 2.5]),
        (["1.234", "2.5", "1,234.5"], ",", [1.234, 2.5, 1234.5]),
        (["1\u202f234", "1'235", "1.3E+04"], ",", [1234, 1235, 13000]),
    ],
)
def test_separators_in_counts(load, length, cells, delimiter, expected):
    assert load(column("visits", cells, delimiter), [VISITS])["visits"].tolist() == expected


@pytest.mark.parametrize(("cells", "delimiter"), [(["5", "1,234"], ";"), (["5", "1.234"], ","), (["1.5", "2,5"], ",")])
def test_a_doubtful_count_is_named(load, length, cells, delimiter):
    with pytest.raises(InputError, match=rf"data row 2, column `visits`: '{cells[1]}'.*`decimal`"):
        load(column("visits", cells, delimiter), [VISITS])


def test_decimal_settles_a_count_and_other_columns_never_shrink_one(load):
    text = "lat;lon;visits\n48,5;2,5;1,234\n"
    with pytest.raises(InputError, match="'1,234'"):
        load(text, [*POINT, VISITS])
    assert load(text, [*POINT, VISITS], decimal=".")["visits"][0] == 1234
    assert load(text.replace("1,234", "1.234"), [*POINT, VISITS])["visits"][0] == 1234


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        ("count", "-1", "not between 0 and"),
        ("number", "inf", "not between"),
        ("number", "12%", "not a number"),
        ("integer", "1.5", "not a whole number"),
        ("latitude", "126.97", "swapped"),
        ("latitude", "-74.0", "swapped"),
        ("longitude", "583960", "metres"),
        ("id", "6.07501E+13", "spreadsheet"),
    ],
)
def test_impossible_values(load, length, kind, cell, message):
    with pytest.raises(InputError, match=f"data row 2.*{message}"):
        load(column("x", ["2" if kind == "integer" else "2.5", cell]), [Column("x", kind)])


def test_a_large_whole_number_after_small_ones(load, length):
    assert load(column("x", [1, 70_000]), [Column("x", "integer")])["x"].tolist() == [1, 70_000]


def test_drops_are_counted_and_zero_is_kept(load, audit, length):
    text = "date,lat,lon,visits\n2020-01-01,1,2,0\n,1,2,3\n2020-01-02,0,0,3\n2020-01-03,1,2,NA\n2020-01-04,1,2,-999\n"
    assert load(text, [DATE, *POINT, VISITS], missing=[-999])["visits"].tolist() == [0]
    assert audit["t"].rows == 5
    assert audit["t"].dropped == {"blank date": 1, "blank visits": 2, "coordinates 0, 0": 1}


def test_repeats_count_once_where_an_id_makes_them_so(load, audit):
    columns, key = [DATE, Column("place", "id", False, "keep"), VISITS], ("place", "date")
    text = "date,place,visits\n2020-01-01,a,1\n2020-01-01,a,1\n2020-01-01,,2\n2020-01-01,,2\n"
    assert load(text, columns, key=key)["visits"].tolist() == [1, 2, 2]
    assert audit["t"].dropped == {"repeated row": 1}
    assert len(load(text.replace("place", "name"), columns, key=key)) == 4
    with pytest.raises(InputError, match="disagree for place 'a', date '2020-01-01'"):
        load(text + "2020-01-01,a,5\n", columns, key=key)


def test_spellings_of_a_category_are_one(load, audit):
    rows = load(column("x", ["CAFE", "Cafe", "Cafe.", "Ｃafe", "Cafe", "Bar"]), [Column("x", "category")])
    assert rows["x"].tolist() == ["Bar"] + ["Cafe"] * 5
    assert "'CAFE' with 'Cafe'" in audit["t"].notes[0]


def test_parts_must_spell_an_id_alike(load, save):
    save("person\n7\n", "parts/a.csv")
    with pytest.raises(InputError, match=r"'7' and as '7\.0'"):
        load(save("person\n7.0\n", "parts/b.csv").with_name("*"), [Column("person", "id")])


def test_alternatives_and_other_numbers(load, audit):
    cases = [OneOf([Column("new_cases", "number")], [Column("total_cases", "count")])]
    assert list(load("new_cases,sum\n1,2\n", cases)) == ["new_cases"]
    assert list(load("new_cases,sum\n1,2\n", cases, columns={"total_cases": "sum"})) == ["total_cases"]
    with pytest.raises(InputError, match="`new_cases`, or else `total_cases`"):
        load("a,b\n1,2\n", cases)
    text = ",date,Wind Speed,note,empty,rain\n0,2020-01-01,1,dry,,\n1,2020-01-02,2,wet,,0.5\n"
    rows = load(text, [DATE, OtherNumbers()])
    assert list(rows) == ["date", "rain", "wind_speed"]
    assert audit["t"].notes == ["Columns that do not hold numbers are left out: empty, note."]
    np.testing.assert_array_equal(rows["rain"], [np.nan, 0.5])
    with pytest.raises(InputError, match="'calm'"):
        load(text + "2,2020-01-03,calm,dry,,1\n", [DATE, OtherNumbers()])
    with pytest.raises(InputError, match="'2-' is not a number"):
        load("date,cold\n2020-01-01,2-\n2020-01-02,(3)\n", [DATE, OtherNumbers()])


@pytest.mark.parametrize(("step", "gap"), [("D", "1: 2020-01-09 to 2020-01-10"), ("7D", "1: 2020-01-27 to 2020-02-03")])
def test_the_audit_shows_dates_and_gaps(load, audit, step, gap):
    days = pd.date_range("2020-01-06", periods=8, freq=step).delete([3, 4])
    load(pd.DataFrame({"date": days}), [DATE])
    shown = dict(audit.frame()[["item", "value"]].to_numpy())
    assert shown == {"rows read": "6", "dates": f"2020-01-06 to {days[-1].date()}", "gaps": gap}


def test_damaged_ids_are_shown_with_their_cause(audit):
    where = {"name": "visits", "key": "block", "other": "blocks", "audit": audit}
    with pytest.raises(InputError, match=r"'60750101001000\.0' where blocks has '060750101001000'.*Leading zeros"):
        match_keys(["60750101001000.0", "b", "c"], ["060750101001000", "b", "c"], **where)
    with pytest.raises(InputError, match="different kinds of id"):
        match_keys(["x", "y"], ["a", "b"], **where)
    assert match_keys(["a", "x", "b", "x"], ["a", "b"], **where).tolist() == [True, False, True, False]
    assert audit["visits"].dropped == {"block not in blocks": 2}
    assert "'x'" in audit["visits"].unmatched[0]


def test_the_audit_holds_no_person_or_location(load, audit):
    text = "person,lat,lon\nalice,48.123,2.456\nbob,,2.456\ncarol,48.123,2.456\n"
    load(text, [Column("person", "id"), *POINT], where={"person": ["alice", "bob"]})
    match_keys(["alice", "bob"], ["bob"], name="t", key="person", other="u", audit=audit)
    shown = audit.frame().to_csv()
    assert "unmatched" in shown
    assert not any(secret in shown for secret in ("alice", "bob", "carol", "48.1", "2.45"))


def test_written_text_is_no_formula(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "-5", "@a", None, "<b>x</b>"], "n": [-1.5, 2, 3, 4, np.nan]})
    write_csv(frame.assign(kind=pd.Categorical(["+x"] * 5)), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert is_escaped(frame[["=name"]][4:])
    assert not is_escaped(pd.DataFrame({"n": [-1.5, -2], "mixed": [-1, "a-b"], "place": ["'s-Hertogenbosch", None]}))
    assert lines == ["'=name,n,kind", "'=1+1,-1.5,'+x", "'-5,2.0,'+x", "'@a,3.0,'+x", ",4.0,'+x", "<b>x</b>,,'+x"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["13/04/20"], ["2020-04-13"]),
        (["03.04.20", "13.04.20"], ["2020-04-03", "2020-04-13"]),
        (["2020年4月3日", "2020년 4월 13일"], ["2020-04-03", "2020-04-13"]),
    ],
)
def test_short_years_and_east_asian_dates(load, length, cells, expected):
    assert load(column("date", cells), [DATE])["date"].astype(str).tolist() == expected


def test_dates_that_may_start_with_a_short_year_ask_for_a_format(load, length):
    with pytest.raises(InputError, match="`date_format`"):
        load(column("date", ["20/04/03", "20/04/04", "20/04/05"]), [DATE])


def test_each_spelling_of_a_time(load, length):
    cells = ["20200403T120000Z", "20200403T2100+0900", "20200403T210000", "20200403210000", "1585915200000000"]
    cells += ["1585915200000000000", "2020/4/3 下午9:00:00", "2020. 4. 3. 오후 9:00", "2020年4月3日 21時00分"]
    cells += ["4/3/2020 9:00\u202fPM"]
    rows = load(column("time", [*cells, "4/13/2020 1:00"]), [TIME], zone="Asia/Tokyo")
    assert rows["time"][:-1].tolist() == [pd.Timestamp("2020-04-03 21:00")] * len(cells)


def test_one_value_does_not_decide_how_many_others_are_read(load):
    months = [f"{month:02}/01/{year}" for year in (2020, 2021) for month in range(1, 13)]
    with pytest.raises(InputError, match="`date_format`"):
        load(column("date", [*months, "13/01/2021"]), [DATE])
    thousands = [f"1,{n}" for n in range(200, 220)]
    with pytest.raises(InputError, match=r"data row 21.*'2,5'.*`decimal`"):
        load(column("visits", [*thousands, "2,5"]), [VISITS])


def test_one_stray_date_hides_no_gap_in_weeks(load, audit):
    weeks = pd.date_range("2020-01-06", periods=9, freq="7D").delete([3])
    load(pd.DataFrame({"date": [*weeks, pd.Timestamp("2020-03-03")]}), [DATE])
    assert [tuple(map(str, gap)) for gap in audit["t"].gaps] == [("2020-01-27", "2020-01-27")]


def test_ids_that_look_alike_are_one(load, length):
    cells = ["Main St", "Main\u00a0St", "Main \u200bSt", "main St"]
    place = [Column("place", "id")]
    assert load(column("place", cells), place)["place"].tolist() == ["Main St"] * 3 + ["main St"]
    assert len(load(column("place", cells), place, where={"place": "Main St"})) == 3


def test_other_numbers_may_have_any_name(load, length):
    names = ["verdict", "week", "part", "kept", "position", "rowid", "file", "file_index", "v0", "c0", "utc", "select"]
    names += ["%", "기온"]
    frame = pd.DataFrame({"block": ["a", "a", "b"]} | {name: [at, at, 0.5] for at, name in enumerate(names)})
    for source in (frame, frame.to_csv(index=False), frame.to_parquet()):
        rows = load(source, [Column("block", "id"), OtherNumbers()], key=("block",))
        pd.testing.assert_frame_equal(rows[list(frame)], frame[1:].reset_index(drop=True))


def test_a_code_for_a_missing_number_is_blank_unless_it_is_like_the_rest(load, audit):
    rows = load("block,rain,pressure\na,0,1013.2\nb,-999,999.9\nc,12.5,1001\n", [Column("block", "id"), OtherNumbers()])
    np.testing.assert_array_equal(rows[["rain", "pressure"]], [[0, 1013.2], [np.nan, 999.9], [12.5, 1001]])
    assert "-999" in audit["t"].notes[0]


def test_the_audit_lists_the_columns_that_were_not_used(load, audit, length):
    load("date,visits,Rain (mm),city,name\n2020-01-01,1,2,Lyon,x\n", [DATE, VISITS], where={"city": "Lyon"})
    assert ["t", "columns not used", "Rain (mm), name"] in audit.frame().to_numpy().tolist()


def test_full_width_digits_and_a_row_of_totals(load, audit, length):
    rows = load("date,visits,rain\n２０２０／４／３,１２,０．５\nTotal,12,\n", [DATE, VISITS, OtherNumbers()])
    assert rows.to_numpy().tolist() == [[pd.Timestamp("2020-04-03"), 12, 0.5]]
    assert audit["t"].dropped == {"row of totals": 1}
    text = "place,date,lat\na,2020-04-03,48\nTotal,2020-04-03,49\nTotal,,97\n"
    assert load(text, [Column("place", "id"), DATE, POINT[0]])["place"].tolist() == ["Total", "a"]
