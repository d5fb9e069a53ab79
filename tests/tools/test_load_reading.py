"""Files as people save them give the clean file's rows, or a message that names the cause and the option."""

import gzip
import io
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.commands import twinspark, twinspark_json

pytestmark = pytest.mark.quick

CLEAN = "Paid On,amount,code,shop\n2025-01-03,1234.50,00123,Café\n2025-02-14,-72.61,10789,Zoë\n"
ROWS = [
    {"paid_on": "2025-01-03", "amount": "1234.50", "code": "00123", "shop": "Café"},
    {"paid_on": "2025-02-14", "amount": "-72.61", "code": "10789", "shop": "Zoë"},
]


def dates(first, second):
    return CLEAN.replace("2025-01-03", first).replace("2025-02-14", second)


def amounts(first, second):
    return CLEAN.replace(",", ";").replace("1234.50", first).replace("-72.61", second)


@pytest.fixture
def command(servers, tmp_path, name):
    def arguments(content, *options):
        file = tmp_path / "file"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return "load", file, "--to", f"kafka:{name}", "--dry-run", *options

    return arguments


SAVED_AGAIN = {
    "clean": CLEAN,
    "tabs, CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "CR, spaces": CLEAN.replace(",", " , ").replace("\n", "\r"),
    "quotes": CLEAN.replace("1234.50", '"1,234.50"'),
    "padding after quotes": CLEAN.replace("1234.50", '"1234.50"\t').replace("Zoë", '"Zoë" '),
    "a space after the sign": amounts("+ £1,234.50", "- £72.61"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Payments,,,\nExported,2025-03-01,,\n\n" + CLEAN,
    "two header rows": "When,,What,\n" + CLEAN,
    "empty rows and columns": "\n" + "".join(f",{line},,\n,,,,,,\n \n" for line in CLEAN.splitlines()),
    "totals": CLEAN + "Total,1161.89,,\n",
    "totals, every cell filled": CLEAN + "Total,1161.89,all,all\n",
    "decimal comma": amounts("1.234,50", "-72,61"),
    "spaces, typographic minus": amounts("1\u00a0234,5", "\u221272,61"),
    "accountant": amounts("$1,234.50", "($72.61)"),
    "exponent, trailing minus": amounts("1.2345E+3", "72.61-"),
    "day first": dates("03.01.2025", "14.02.2025"),
    "month first": dates("1/3/25", "2/14/25"),
    "month names": dates("3-Jan-2025", '"February 14, 2025"'),
    "separate accents": CLEAN.replace("é", "e\u0301"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("content", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_file_saved_another_way_gives_the_same_rows(command, content):
    assert twinspark_json(*command(content))["rows"] == ROWS


@pytest.mark.parametrize(
    ("content", "message", "options", "values"),
    [
        ("a\n01/02/2024\n", ["line 2", '"01/02/2024"', "--date-order"], ["--date-order", "mdy"], ["2024-01-02"]),
        ("a\n14/03/25\n", ["--date-order ymd"], ["--date-order", "dmy"], ["2025-03-14"]),
        ("a\n7\n1.234\n", ["line 3", '"1.234"', "--decimal-mark"], ["--decimal-mark", ","], [7, 1234]),
        ("a;b\n1.234;2,5\n", ['"1.234"', "--decimal-mark"], ["--decimal-mark", ","], [1234]),
        ("a,b\n01/02/2024,13/02/2024\n", ["--date-order"], ["--date-order", "dmy"], ["2024-02-01"]),
        ("a,b\nShell,5\nTotal,5\n", ["line 3", "--totals"], ["--totals", "keep"], ["Shell", "Total"]),
        ("n,m\nx,1\na,b,c,d\n" + "y,2,3,4\n" * 3, ["line 2", "--header-line 3"], ["--header-line", "3"], ["y"] * 3),
        ("a\nЖулебино\n".encode("cp1251"), ["--encoding"], ["--encoding", "cp1251"], ["Жулебино"]),  # noqa: RUF001
        ("a\n1,234\n", ["--decimal-mark"], ["--decimal-mark", ","], ["1.234"]),
        ("a\n1,5\n\n12,5x\n", ["line 4", '"12,5x"', "--text a"], ["--text", "a"], ["1,5", "12,5x"]),
        ("a\n13/02/2025\n31/02/2025\n", ["line 3", "--text a"], ["--text", "A"], ["13/02/2025", "31/02/2025"]),
        ("a\nn/a\nn/a\n2.5\n", ["line 2", "--null 'n/a'"], ["--null", "n/a"], [None, None, "2.5"]),
        ("a\n2.50 EUR\n", ["--unit 'EUR'"], ["--unit", "EUR"], ["2.50"]),
        ("a,b\n1,2\nSubtotal,2\n3,4\n", ["line 3", "--totals"], ["--totals", "skip"], [1, 3]),
        ("a,b\nShell,2\nTotal,5\n", ["line 3", "--totals"], ["--totals", "keep"], ["Shell", "Total"]),
        ("a,b\nx,2\ny,5\n,7\n", ["line 4", "totals"], ["--totals", "keep"], ["x", "y", None]),
        ("a,b,c\nx,EUR,2\ny,EUR,5\n,EUR,7\n", ["line 4", "totals"], ["--totals", "keep"], ["x", "y", None]),
        ("a,b,c\nx,u,2\ny,v,5\nz,Total,7\n", ["line 4", "totals"], ["--totals", "keep"], ["x", "y", "z"]),
        ("a,b,c\nx,EUR,2\ny,USD,5\nTotal,EUR,2\nTotal,USD,5\n", ["line 4"], ["--totals", "skip"], ["x", "y"]),
        ("x,1\ny,2\n", ["--columns name1,name2"], ["--columns", "a,b"], ["x", "y"]),
        ("Statement\n\nx,1,u\ny,2,v\n", ["--columns"], ["--columns", "a, b,c"], ["x", "y"]),
        ("a,b,\nx,1,\ny,1,5\n", ["line 3", "--columns a,b,name3"], ["--columns", "a,b,c"], ["x", "y"]),
        ("a,2024\nx,1\n", ["line 1", "--header-line"], ["--header-line", "1"], ["x"]),
        ('{"a": 1.5}\n{"a": "soon"}\n', ["line 2", "--text a"], ["--text", "a"], ["1.5", "soon"]),
    ],
)
def test_a_doubtful_file_is_refused_until_an_option_settles_it(command, content, message, options, values):
    error = twinspark(*command(content), status=1).stderr
    assert [part for part in message if part not in error] == []
    assert [row["a"] for row in twinspark_json(*command(content, *options))["rows"]] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("a,b\n", "has no rows"),
        ("a,b,\nx,1,\ny,1,5\n", "line 3: the row has 3 cells"),
        ("a,b,c\nx,1,2\ny,1\n", "line 3: the row has 2 cells"),
        ('a,b\n"x\ny",1\n"z,2\nw,3\n', "line 4: a quote"),
        ("a,b\nx,1\n\r\n\ny,2\nz,oops\n", 'line 6, column "b"'),
        ("a;b\n1.5;x\n2.5;x\n3,5;x\n", 'line 4, column "a"'),
        ("a;b\n1.234;1.5\n3,5;2.5\n", "--decimal-mark"),
        ("a\n13/01/2025\n01/13/2025\n", "line 3"),
        ("a\n$1.50\n$2.50\n€3.00\n", 'the unit "€"'),
        ("a\n2025-01-01T00:00:00.0000001\n", "finer than a microsecond"),
        ('{"a": 1, "a": 2}\n', "the same key twice"),
        ('{"a": {"b": 1.5}}\n{"a": {"b": NaN}}\n', 'line 2, column "a.b": "NaN"'),
        ('[{"a": 1}]\n', "one whole object on each line"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be unpacked"),
        (b"PAR1\x15 cut short", "cannot read the Parquet file"),
        (b"PK\x03\x04", "a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(command, content, message):
    assert message in twinspark(*command(content), status=1).stderr


def test_a_parquet_file_keeps_its_types(command):
    row = {"Paid On": date(2025, 1, 3), "amount": Decimal("1.50"), "shop": {"zipCode": "007"}, "tags": ["a"], "n": None}
    table = pa.Table.from_pylist([row]).append_column("at", pa.array([datetime(2025, 1, 3, 10)], pa.timestamp("ns")))
    pq.write_table(table, file := io.BytesIO())

    assert twinspark_json(*command(file.getvalue()))["rows"] == [
        {"paid_on": "2025-01-03", "amount": "1.50", "shop": {"zip_code": "007"}, "tags": ["a"], "n": None}
        | {"at": "2025-01-03T10:00:00+00:00"}
    ]
    pq.write_table(pa.table({"at": pa.array([1], pa.timestamp("ns"))}), file := io.BytesIO())
    assert 'the column "at"' in twinspark(*command(file.getvalue()), status=1).stderr


def test_another_script_is_spelled_in_latin_letters(command):
    content = "交易金额,Сумма\n1,2\n"
    assert twinspark_json(*command(content))["rows"] == [{"jiao_yi_jin_e": 1, "summa": 2}]


def test_types_and_names_come_from_the_file(command):
    content = (
        "PT08.S1(CO),NOx(GT),creditCardId,Größe,phone,at,clock,ok,wide\n"
        "1,2,1,0.5,+39061234567,2025-01-01 10:00,18.00.00,TRUE,123456789012345678901\n"
        "-3,2.125,007,,+39061234568,2025-01-01T10:00:00+02:00,6:05 PM,false,1\n"
    )
    result = twinspark_json(*command(content))
    assert {name: [row[name] for row in result["rows"]] for name in result["types"]} == {
        "pt08_s1_co": [1, -3],
        "nox_gt": ["2.000", "2.125"],
        "credit_card_id": ["1", "007"],
        "grosse": ["0.5", None],
        "phone": ["+39061234567", "+39061234568"],
        "at": ["2025-01-01T10:00:00+00:00", "2025-01-01T08:00:00+00:00"],
        "clock": ["18:00:00", "18:05:00"],
        "ok": [True, False],
        "wide": ["123456789012345678901", "1"],
    }


def test_local_times_are_read_in_the_given_zone_unless_the_clocks_changed(command):
    rome = ("--time-zone", "Europe/Rome")
    assert twinspark_json(*command("a\n2025-07-01 12:00:00\n", *rome))["rows"] == [{"a": "2025-07-01T10:00:00+00:00"}]
    assert "never happened" in twinspark(*command("a\n2025-03-30 02:30:00\n", *rome), status=1).stderr
    assert "happened twice" in twinspark(*command("a\n2025-10-26 02:30:00\n", *rome), status=1).stderr


def test_only_a_western_code_page_is_guessed(command):
    assert "read as cp1252" in twinspark(*command("a\nConceição\n".encode("cp1252"))).stderr
    assert "--encoding" in twinspark(*command("a\nCafé\n".encode() + b"Caf\xe9\n"), status=1).stderr


def test_a_decimal_mark_that_the_file_has_shown_needs_no_option(command):
    assert twinspark_json(*command("rate,amount\n1.085,12.50\n"))["rows"] == [{"rate": "1.085", "amount": "12.50"}]


def test_a_first_row_with_no_amount_is_no_header(command):
    rows = twinspark_json(*command("x,EUR,\ny,USD,2\n", "--columns", "shop,currency,amount"))["rows"]
    assert [row["shop"] for row in rows] == ["x", "y"]


def test_a_skipped_totals_row_is_announced_and_counted(command):
    assert "totals, from line 4" in twinspark(*command(SAVED_AGAIN["totals"])).stderr
    counts = twinspark_json(*command(SAVED_AGAIN["totals"]))["counts"]
    assert {name: count for name, count in counts.items() if count} == {"read": 3, "kept": 2, "filtered": 1}


def test_a_shop_named_total_is_no_row_of_totals(command):
    content = "shop,day,amount\nTotal,2025-01-01,5\nTotal Energies,soon,2\nTotal,2025-01-02,9\n"
    assert twinspark_json(*command(content, "--text", "day"))["counts"]["kept"] == 3


def test_values_far_down_a_long_file_count(command):
    start = "a,b\n" + f"1,{'x' * 100}\n" * 50_000
    assert twinspark_json(*command(start + '2.5,"y"\n'))["types"]["a"] == "decimal(38,1)"
    assert "line 50003" in twinspark(*command(start + '2,"y"\noops,y\n'), status=1).stderr
