"""Flags as they arrive from a document, and cases as they arrive from a spreadsheet."""
# ruff: noqa: E501

import math

import pytest

from tfagents_lite.cli import parsing, values
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.settings import checks

pytestmark = pytest.mark.filterwarnings("error")


def read(*arguments):
    line = parsing.CommandLine("", arguments)
    line.value("steps", None, "", checks.integer())
    line.value("stop_at", None, "", checks.number(-math.inf))
    line.text("rate", None, "", lambda text: values.read("rate", text, checks.rate()))
    line.text("hidden", None, "", lambda text: values.read("hidden", text, None))
    line.text("info_keys", None, "", values.info_keys)
    line.text("log_dir", None, "")
    line.repeated("kw", "")
    line.repeated("cases", "", values.cases)
    line.parse()
    return line.given(*line)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--kw=g=−9.81,a=–1,b=1e−3,c=− 2,d=−∞", {"g": -9.81, "a": -1, "b": 1e-3, "c": -2, "d": -math.inf}),
        ("--kw=map=“8x8”,city=‘L’Aquila’,ort=„Köln“", {"map": "8x8", "city": "L’Aquila", "ort": "Köln"}),
        ("--kw=‘{“g”:\u00a0−1, “a b”: false}’", {"g": -1, "a b": False}),
        ("--kw=“a=1, b=2”", {"a": 1, "b": 2}),
        ("--kw=a=“x, b=2”", {"a": "x, b=2"}),
        ("--kw=a\u200b=\u200e5\ufeff，b＝１２", {"a": 5, "b": 12}),
        ("--kw=a=1\u202f500,b=12’000,c=10,000.5,d=[−1,\u00a02]", {"a": 1500, "b": 12_000, "c": 10_000.5, "d": [-1, 2]}),
        ("--kw=cost:1,000,wear:[1,5]", {"cost": 1000, "wear": [1, 5]}),
        ("--kw=mode=rgb\u2011array", {"mode": "rgb-array"}),
        ("--kw=a=O’Brien,b=Oslo–Bergen,c='−5%',d=2024-01-02,e=m²", {"a": "O’Brien", "b": "Oslo–Bergen", "c": "−5%", "d": "2024-01-02", "e": "m²"}),
        ("--steps=100\u00a0000", 100_000),
        ("–steps=“5”", 5),
        ("—steps=5\u200b", 5),
        ("--stop_at=−1\u2009000.5", -1000.5),
        ("--rate=linear:1e−3,0,100", "linear:1e-3,0,100"),
        ("--hidden=“8,\u00a08”", (8, 8)),
        ("--info_keys=“lost”,“fill”", ("lost", "fill")),
        ("--log_dir=“runs/l’été – 1”", "runs/l’été – 1"),
    ],
)  # fmt: skip
def test_a_pasted_value_is_read_as_if_typed(argument, expected):
    assert [*read(argument).values()] == [expected]


def test_a_non_breaking_space_parts_two_flags():
    assert read("--log_dir=a\u00a0--steps=5") == {"log_dir": "a", "steps": 5}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        *((f"--kw=a={x}", "no plain number") for x in ("5%", "$12", "1.234,5", "1.234.567", "10^6", "1×10⁻³", "½")),
        ("--kw=a=[1,000, 2,000]", "without commas"),
        ('--kw={"a": (1,000)}', "without commas"),
        ("--hidden=1,000", "without commas"),
        ("--rate=piecewise:0,1,10,000,0.5,20,000,0.1", "without commas"),
        ("--kw=slippery=“false”", "text or not"),
        ("--kw=a=“my", "not one value"),
        ("--log_dir=“my", "curly quote"),
        ("--kw=a=1,a=2", "gives a twice"),
        ("--cases=day=3,4,5", "one case or several"),
        ("--cases=day=3,day=4,shop=1", "where a case ends"),
        ("--cases=days.xlsx", "Save it as CSV"),
    ],
)  # fmt: skip
def test_what_has_two_readings_is_refused(argument, message):
    with pytest.raises(SettingError, match=message):
        read(argument)


def test_a_pair_that_looks_like_an_amount_is_announced():
    with pytest.warns(TrainingWarning, match="is read as"):
        read("--kw=a=1,200.50")


def test_a_name_that_comes_again_starts_a_case():
    assert read("--cases=day=3,day=4", "--cases=day=5")["cases"] == [{"day": n} for n in (3, 4, 5)]
    found = read("--cases=day=3,at=[1,2]; at=[0,0],day=10,000")["cases"]
    assert found == [{"day": 3, "at": [1, 2]}, {"day": 10_000, "at": [0, 0]}]


def cases_in(text, folder):
    (path := folder / "year=2024.CSV").write_bytes(text if type(text) is bytes else text.encode())
    return read(f"--cases={path}")["cases"]


@pytest.mark.parametrize(
    "text",
    [
        "day,shop,price,open\n3,Köln,-0.5,true\n4,Oslo,1200,false\n",
        "\ufeffday;shop;price;open\r\n3;Köln;−0,5;TRUE\r\n4;Oslo;1.200;FALSE\r\n;;;\r\n",
        'sep=,\n\n"day", shop ,price,open,\n3, Köln,-5e-1,True,\n\n4,"Oslo","1,200.00",False,',
        "day\tshop\tprice\topen\n3\tKöln\t-.5\tYes\n4\tOslo\t1\u00a0200\tNo",
        ",day,shop,price,open\n0,3,Köln,-0.5,True\n1,4,Oslo,1200.0,False\n",
    ],
)
def test_a_table_gives_a_case_a_row_however_it_was_saved(text, tmp_path):
    assert repr(cases_in(text, tmp_path)) == repr([
        {"day": 3, "shop": "Köln", "price": -0.5, "open": True},
        {"day": 4, "shop": "Oslo", "price": 1200.0, "open": False},
    ])  # fmt: skip


def test_codes_stay_text_and_an_empty_cell_gives_no_option(tmp_path):
    found = cases_in('zip,start,note\n01067,"[1, 2]",none\n80331,,\n', tmp_path)
    assert found == [{"zip": "01067", "start": [1, 2], "note": "none"}, {"zip": "80331"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,price\n", "rows under it"),
        ("3,0.5\n4,0.7\n", "line 1 must give each column a name"),
        ("day,day\n3,4\n", "a name of its own"),
        ("Cases\nday,price\n3,1\n", "line 2 does not fit"),
        ("Cases,\nday,price\n3,1\n", "no title above"),
        ("price\n0,5\n", "line 2 does not fit"),
        ("day;price\n3;1.500\n", "line 2 has '1.500' under 'price', which could be 1.5 or 1500"),
        ("day,price\n3,1\n4,n/a\n", "line 3 has 'n/a' among the numbers"),
        ("day,share\n3,5%\n", "Save plain numbers"),
        ("shop\nKöln".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_a_table_that_cannot_be_trusted_says_why(text, message, tmp_path):
    with pytest.raises(SettingError, match=rf"2024\.CSV.*{message}"):
        cases_in(text, tmp_path)
