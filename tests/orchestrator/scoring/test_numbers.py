from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.orchestrator.scoring.scorers.numbers import _normalized, _numbers, _value
from tests.support.scoring import assert_statuses


def values(text, point="."):
    return [_value(match, point) for match in _numbers(_normalized(text), point)]


def test_numbers_are_compared_by_value(evals):
    rows = [
        ("17", "7", "fail"),
        ("3", "-3", "fail"),
        ("-3", "3", "fail"),
        ("$1,000.", "1000", "pass"),
        ("(8)!", "8", "pass"),
        ("2 + 2 is 4.00", "4", "pass"),
        ("4, or maybe 5", "4", "fail"),
        ("0", "0", "pass"),
        ("none", "0", "fail"),
        ("", "0", "fail"),
        ("2/6", "1/3", "pass"),
        ("1/0", "1", "fail"),
        ("0/0", "0", "fail"),
        ("9007199254740993", "9007199254740992", "fail"),
        ("1e99999999999999999999", "1", "fail"),
        ("9" * 20_000, "9", "fail"),
        ("72 clips", "48/2 = 24\n#### 72", "pass"),
        ("1", None, "unscored"),
    ]
    results = assert_statuses(evals, "number", rows)
    assert results[0]["scores"][0]["reason"] == "expected '7', got '17'"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("−3, -$4 and $-5", "-3 -4 -5"),
        ("pages 3-5, 7–9", "3 5 7 9"),
        ("COVID-19", "19"),
        ("- 3\n--4", "3 4"),
        ("x=-2", "-2"),
        ("答案是-8。", "-8"),
        ("１２", "12"),
        (".5 or -.25", "0.5 -0.25"),
        ("so...5", "5"),
        ("1,2,3", "1 2 3"),
        ("1,2345", "1 2345"),
        ("1,00,000 and 1\u202f000 and 1{,}000", "100000 1000 1000"),
        ("1.5e3, 3 × 10^8, 2^10", "1500 300000000 1024"),
        (r"\boxed{-\frac{3}{4}}", "-0.75"),
        (r"2\frac{1}{2}, 1 1/2, 3½ and ¼", "2.5 1.5 3.5 0.25"),
        ("12 cm^2 of H2O, 5m2", "12 5"),
        ("USD100 or Rs.50", "100 50"),
        ("**50%**", "50"),
    ],
)
def test_spellings(text, wanted):
    assert values(text) == [Decimal(word) for word in wanted.split()]


def test_tolerances_are_exact_at_their_edge(evals):
    rows = [("0.4", "0.3", "pass"), ("0.2", "0.3", "pass"), ("0.41", "0.3", "fail")]
    assert_statuses(evals, {"type": "number", "tolerance": 0.1}, rows)
    rows = [("-101", "-100", "pass"), ("-101.1", "-100", "fail"), ("0.001", "0", "fail")]
    assert_statuses(evals, {"type": "number", "relative_tolerance": 0.01}, rows)
    assert_statuses(evals, {"type": "number", "decimal": ","}, [("1.234,50 €", "1234,5", "pass")])


@pytest.mark.parametrize("golden", ["seven", "1,5", "3 or 4", "1/0"])
def test_a_golden_that_is_not_one_number_stops_the_run(evals, served, golden):
    evals.use_case([{"input": "a", "expected": "1"}, {"input": "b", "expected": golden}], scorers=["number"])
    assert evals.fails("run --use-case u", code="invalid_case")["line"] == 2
    assert served.seen == []


@given(
    st.decimals(-(10**15), 10**15, places=3) | st.integers(-(10**20), 10**20).map(Decimal),
    st.sampled_from(["{:f}", "{:,f}", "{:e}", "${:,f}"]),
    st.sampled_from(["", "From 12 and 3.5 we get ", "(", "**", "x=", "1.\n"]),
    st.sampled_from(["", ".", ")!", "**", ", I think", " kg", "%", "...\n"]),
)
def test_a_number_is_read_back_however_it_is_dressed(number, form, before, after):
    assert values(before + form.format(number) + after)[-1] == number
    assert values(f"{number:,f}".translate(str.maketrans(",.", ".,")) + after, ",") == [number]


@given(st.text("0123456789.,-−/^eE×x {}$½٣\\", max_size=30), st.sampled_from(".,"))
def test_any_text_can_be_read_and_a_number_after_it_wins(text, point):
    assert values(f"{text} so 42", point)[-1] == 42


def test_spaces_group_digits_where_a_group_could_not_be_a_number(evals):
    rows = [("1 000", "0", "fail"), ("1 000", "1000", "pass"), ("2 500 050.5", "2500050.5", "pass")]
    assert_statuses(evals, "number", [*rows, ("on day 3 100 came", "100", "pass")])
