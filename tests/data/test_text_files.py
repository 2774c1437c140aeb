import bz2
import csv
import gzip
import io
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layermodel.data import RowConverter, open_source, prepare
from layermodel.data.readers import text
from layermodel.errors import DataError
from tests.data.helpers import contents, kinds

HEADER = ["user_id", "city", "price", "y"]
CITIES = ["Oslo", "São Paulo", "Austin, TX"]
ROWS = [
    [str(i % 4), CITIES[i % 3], "" if i == 5 else f"{i * 400.25}", "yes" if i % 2 else "no"]
    for i in range(12)
]


def table(rows=ROWS, header=HEADER, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return out.getvalue()


def with_prices(change):
    return [[*row[:2], change(row[2]), row[3]] for row in ROWS]


def grouped(price, marks):
    return price and f"{float(price):,.2f}".translate(str.maketrans(",.", marks))


@pytest.fixture
def write(tmp_path):
    def write(data, name="rows.csv"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


ORDINARY = {
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "byte-order mark": "\ufeff" + table(),
    "crlf": table(lineterminator="\r\n"),
    "cr": table(lineterminator="\r"),
    "no last line end": table()[:-1],
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "blank rows": table(ROWS[:3]) + "\n  \n,,,\n" + table(ROWS[3:], None) + "\n\n",
    "spaces": table([[f" {cell} " for cell in row] for row in ROWS], [f"{name} " for name in HEADER]),
    "space before quotes": table(delimiter="\1", quoting=csv.QUOTE_ALL).replace("\1", ", "),
    "title": "Sales, by city\n\n" + table(),
    "padded title": "Sales,,,\nExported,2024-01-31,,\n,,,\n" + table(),
    "other order": table([row[::-1] for row in ROWS], HEADER[::-1]),
    "other case": table(header=["User ID", "CITY", "Price", "Y"]),
    "index column": table([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "every line ends in a separator": table().replace("\n", ",\n"),
    "rows end in a separator": table([]) + table(header=None).replace("\n", ",\n"),
    "header ends in a separator": table(header=[*HEADER, ""]),
    "n/a": table(with_prices(lambda price: price or "n/a")),
    "decimal commas": table(with_prices(lambda price: price.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": table(with_prices(lambda price: price.replace(".", ","))),
    "thousands commas": table(with_prices(lambda price: grouped(price, ",."))),
    "thousands points": table(with_prices(lambda price: grouped(price, ".,")), delimiter=";"),
    "thousands spaces": table(with_prices(lambda price: grouped(price, "\u202f,")), delimiter=";"),
    "ids with a point": table([[f"{row[0]}.0", *row[1:]] for row in ROWS]),
    "separate accents": table().replace("São", unicodedata.normalize("NFD", "São"), 1),
    "label case": table().replace("yes", "Yes", 1),
}


@pytest.mark.parametrize("variant", ORDINARY)
def test_an_ordinary_file_reads_like_a_clean_one(write, variant):
    assert contents(write(ORDINARY[variant], "other.csv")) == contents(write(table()))


def test_a_clean_file_gives_its_values(write):
    with prepare(write(table()), label="y") as data:
        city, price, user = RowConverter(data.spec).convert(write(table()))
    assert city.tolist() == [row[1] for row in ROWS]
    np.testing.assert_array_equal(price, [float(row[2] or "nan") for row in ROWS])
    assert user.dtype == np.int64 and user.tolist() == [0, 1, 2, 3] * 3


def test_compressed_files_globs_and_folders(write, tmp_path):
    clean = contents(write(table(), "clean.txt"))
    write(gzip.compress(table(ROWS[:5]).encode()), "part2.CSV.GZ")
    write(bz2.compress(table([row[::-1] for row in ROWS[5:]], HEADER[::-1]).encode()), "part10.csv.bz2")
    assert contents(tmp_path / "part*") == clean
    (tmp_path / "clean.txt").unlink()
    assert contents(tmp_path) == clean


@pytest.mark.parametrize(
    "data",
    [
        "1\t\tab\n0\t-3\t\n1\t5\tab\n",
        "|a title\n1, 4, ab\n0, ?, cd\n1, 5, ab\n\n",
        "A report,,\n,,\n1,4,ab\n0,3,cd\n1,5,ab\n",
        "yes,red,ab\nno,red,cd\nyes,blue,ab\n",
        "1 4 2.5\n0  3 1\n1 5 7\n",
        "1;4,5;2,5\n0;3,5;1,5\n1;5,5;7,5\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(write, data):
    source = open_source(write(data))
    assert source.columns == ("c0", "c1", "c2") and len(source.to_table()) == 3


@pytest.mark.parametrize("header", ["a,b,y", "0,1,y", "0,1,2", "2023,2024,y"])
def test_a_header_may_hold_numbers(write, header):
    assert open_source(write(f"{header}\n7,3,1\n8,5,0\n")).columns == tuple(header.split(","))


def test_settings_settle_the_dialect(write):
    path = write("a;b\nc;1,234\n")
    assert open_source(path, header=False).columns == ("c0", "c1")
    assert open_source(write("a;b\nc;d\n", "one.csv"), separator=",").columns == ("a;b",)
    for decimal, number in (",", 1.234), (".", 1234):
        assert next(open_source(path, decimal=decimal).chunks()).column("b").numbers() == [number]


@pytest.mark.parametrize("other", ['"1,2"', "192.168.100.200"])
def test_another_column_does_not_turn_a_point_into_a_thousands_mark(write, other):
    assert next(open_source(write(f"a,b\n{other},1.234\n")).chunks()).column("b").numbers() == [1.234]


def test_a_file_without_a_header_may_lack_the_label_when_scored(write):
    with prepare(write("1,4,ab\n0,3,cd\n1,5,ab\n"), label="c0", valid_share=0) as data:
        assert open_source(write("4,ab\n", "new.csv"), trained=data.spec).columns == ("c1", "c2")
        with pytest.raises(DataError, match="has 5 columns and no header, but the model was trained on 3"):
            open_source(write("1,4,ab,5,6\n", "new.csv"), trained=data.spec)


REFUSED = {
    "short row": (table() + "1,Oslo\n", r"rows.csv, row 14: expected 4 values .* found 2"),
    "long row": (table() + "\n1,Oslo,3,no,5\n", r"row 15: expected 4 values .* found 5"),
    "open quote": ('x,y,note\n1,0,"a\n2,1,b\n3,0,c\n', "row 2: a quote is not closed"),
    "two open quotes": ('x,y,note\n1,0,"a\n2,1,b\n3,0,"c\n4,1,d\n', "row 2: a quote is not closed"),
    "stray word": (
        "Title\n" + table().replace("800.5", "oops"),
        "rows.csv, row 5, column 'price': 'oops' is not",
    ),
    "stray word in row 1": (
        "0,,oops,a\n1,2,3,a\n0,4,5,b\n1,6,7,a\n",
        "has no column 'y'. Its columns are 'c0'",
    ),
    "stray word in a vector": (
        "x,y\n" + "".join(f"0.{i} 1.5,{i % 2}\n" for i in range(30)) + "0.5 oops,1\n",
        "row 32, column 'x': 'oops' is not",
    ),
    "infinity": (table().replace("800.5", "inf"), "row 4, column 'price': 'inf' is infinite"),
    "either comma": ('x,y\n"1,234",0\n"5,678",1\n', "row 2, column 'x': '1,234' may have a decimal comma or"),
    "totals": ("city,x,y\na,1,0.5\nb,2,1.5\nTotal,3,2\n", "row 4 holds totals"),
    "no label": (table().replace("no\n", "\n", 1), "row 2, column 'y': the empty value is a gap"),
    "one name twice": (table(header=["a", "b", "a", "y"]), "columns 1 and 3 are both named 'a'"),
    "latin-1": (table().encode("latin-1"), "is not UTF-8 text"),
    "utf-16": (table().encode("utf-16"), "is not UTF-8 text"),
    "empty": ("\n", "rows.csv is empty"),
    "only a header": (table([]), "rows.csv has no rows"),
    "too wide": (",".join(f"x{i}" for i in range(5000)) + "\n", "5,000 columns, and the limit is 4,096"),
    "endless line": ("x,y\n" + "a" * (3 << 20), "a line of more than 1,048,576 characters"),
    "long list": ("x,y\n" + "1|" * 70_000 + "1,0\n1|2,1\n", "row 2, column 'x': .* 65,536"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_named(write, fault):
    data, message = REFUSED[fault]
    with pytest.raises(DataError, match=message):
        contents(write(data))


def test_unreadable_files_are_named(write, tmp_path):
    with pytest.raises(DataError, match="rows.csv.gz cannot be read"):
        contents(write(gzip.compress(table().encode())[:-12], "rows.csv.gz"))
    with pytest.raises(DataError, match="There is no file .*absent.csv"):
        open_source(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="b.csv has no column 'price'"):
        open_source([write(table(), "a.csv"), write(table(header=["user_id", "city", "cost", "y"]), "b.csv")])


def test_a_stray_word_far_down_is_found_with_its_row(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 2000)
    rows = [[i / 2, i % 2] for i in range(3000)]
    rows[2900][0] = "twelve"
    with pytest.raises(DataError, match="row 2902, column 'x': 'twelve' is not a number"):
        contents(write(table(rows, ["x", "y"])))
    path = write(table(rows, ["x", "y"]))
    assert kinds(path, "y", features={"x": {"missing": ["twelve"]}}) == {"x": "number"}
    assert kinds(path, "y", categorical=["x"]) == {"x": "category"}


@given(
    st.lists(st.lists(st.text('ab,"\n; é', max_size=5), min_size=2, max_size=2), max_size=12),
    st.integers(8, 64),
)
def test_quoted_text_survives_any_block_size(tmp_path_factory, rows, block):
    path = tmp_path_factory.mktemp("blocks") / "rows.csv"
    path.write_bytes(table([[i, *row] for i, row in enumerate(rows)], ["n", "a", "b"]).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        read = open_source(path, separator=",", header=True).to_table().to_pylist()
    assert [[row["a"], row["b"]] for row in read] == [[cell.strip() for cell in row] for row in rows]
