"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import csv
import gzip
import io
import os
import tempfile
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyarrow.parquet import write_table

from athena_py._ranks import Ranks
from athena_py.cli.tables import Columns, Dialect, _parquet, _regular, choose_columns, read_share

CLEAN = "site,flow rate,y\nnorth,1200.5,-2\nsouth,0.25,3.125\nCôte,7,4e3\n"
NUMBERS = [[1200.5, -2], [0.25, 3.125], [7, 4000]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def write(content, name="t.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def read(*paths, features=("flow rate",), target="y", labelled=False, **dialect):
    dialect, paths = Dialect(**dialect), [Path(path) for path in paths]
    columns = choose_columns(paths[0], dialect, Ranks(), target, features)
    share = read_share(paths, columns, dialect, Ranks(), labelled)
    return share if labelled else np.column_stack([share.matrix(), share.target])


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "rows of separators": CLEAN.replace("\n", "\n,,\n") + ",\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": f"{HEADER},\n{BODY}",
    "trailing separator in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Flow, y, and more, by site\n\n" + CLEAN,
    "padded title": "2024,,\nExported by,me,\n,,\n" + CLEAN,
    "title of two lines": '"Flow\nby site",,\r\n' + CLEAN.replace("\n", "\r\n"),
    "title with other line ends": "Flow\rby\r\nsite\r" + CLEAN,
    "comments": "# made today\n# by a logger\n" + CLEAN,
    "excel's sep": "sep=;\n" + GERMAN,
    "other case": f"SITE, Flow_Rate ,Y\n{BODY}",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "spaces": CLEAN.replace(",", ", "),
    "line break in a cell": CLEAN.replace("south", '"south\n1,2"'),
    "spreadsheet error in an unused column": CLEAN.replace("south", "#DIV/0!"),
    "empty unused cell": CLEAN.replace("south", ""),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_numbers(content):
    assert_array_equal(read(write(content)), NUMBERS)


REFUSED = {
    "empty cell": (CLEAN.replace("0.25", ""), r"row 2 \(line 3\), column 'flow rate'.*missing"),
    "only unused cells": (CLEAN + "west,,\n", r"row 4 \(line 5\).*missing"),
    "line after blanks": (
        "Title\n\n" + CLEAN.replace("\nC", "\n\n,,\nC")[:-4],
        r"row 3 \(line 8\)",
    ),
    "word": (CLEAN.replace("-2", "n/a"), r"row 1 \(line 2\), column 'y': 'n/a' is not a number"),
    "leading error": ("flow rate,y\n1,2\n#DIV/0!,3\n4,5\n", r"row 2.*'#DIV/0!' is not a number"),
    "nan": (CLEAN.replace("4e3", "NaN"), "'NaN' is not a finite number"),
    "underscore": (CLEAN.replace("4e3", "2024_01"), "'2024_01' is not a number"),
    "two signs": (CLEAN.replace("-2", "+-2"), r"'\+-2' is not a number"),
    "units": (f"{HEADER}\n,kg,m\n{BODY}", r"row 1 \(line 2\).*'kg'"),
    "repeated header": (CLEAN + CLEAN, r"row 4 \(line 5\)"),
    "short row": (CLEAN.replace("south,", ""), "line 3: the row has 2 cells.*'y' is missing"),
    "long row": (CLEAN.replace("1200", "1,200"), "line 2: the row has 4 cells"),
    "open quote": (CLEAN.replace("south", '"south'), "line 3: a quoted cell"),
    "stray quotes": ('flow rate,y,size\n1,2,"5 in\n3,4,"6 in\n', "line 2: a quoted cell"),
    "text after a quote": (CLEAN.replace("4e3", '"4"1'), "line 4: a quoted cell"),
    "cell beyond the header": ("flow rate,y\n1,2,\n3,4,5\n", "line 3: the row has 3 cells"),
    "open quote at the end": (CLEAN + 'a,1,"2', "line 5: a quoted cell"),
    "thousands": (CLEAN.replace("1200.5", '"1,200"'), "'1,200' is not a number.*--decimal"),
    "ambiguous comma": ('flow rate,y\n"1,200",3\n', "line 2.*'1,200' is ambiguous"),
    "ambiguous point": ("flow rate;y\n" + "1;2\n" * 20_000 + "1.200;3\n", "'1.200' is ambiguous"),
    "two marks": (GERMAN.replace("3,125", "3.125"), "'3.125' is not a number"),
    "totals": (CLEAN + "Total,1207.75,4001.125\n", "line 5: the last row is the total"),
    "untitled totals": ("flow rate,y\n" + "1,2\n" * 6 + "6,12\n", "the last row is the total"),
    "two of a name": (CLEAN.replace("site", "y"), "columns 1 and 3 are both named 'y'"),
    "no such column": (CLEAN.replace(",y", ",z"), "no column 'y'.*'site', 'flow rate', 'z'"),
    "no header": (BODY, "line 1: numbers stand where.*--no-header"),
    "data above the header": (BODY + CLEAN, "line 1: numbers stand where"),
    "no rows": (HEADER, "no rows"),
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "other encoding": (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
    "late other encoding": ((CLEAN[:-11] + "a,1,2\n" * 9999 + "a,ô,2").encode("cp1252"), "utf-8"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


@pytest.mark.parametrize(
    ("cell", "decimal", "number"),
    [
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1.234", ",", 1234),
        ("-1.234.567,5", ",", -1234567.5),
        ("1\u00a0234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
    ],
)
def test_named_decimal_mark(cell, decimal, number):
    assert read(write(f"flow rate;y\n{cell};1\n"), decimal=decimal)[0, 0] == number


def test_named_decimal_mark_needs_groups_of_three():
    with pytest.raises(ValueError, match="'1,5' is not a number"):
        read(write("flow rate;y\n1,5;1\n"), decimal=".")


def test_small_numbers_that_add_up_are_data():
    assert len(read(write("flow rate,y\n1,2\n2,4\n3,6\n"))) == 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_named_encoding(encoding):
    assert_array_equal(read(write(CLEAN.encode(encoding)), encoding=encoding), NUMBERS)


def test_gzip():
    assert_array_equal(read(write(gzip.compress(CLEAN.encode()), "t.csv.gz")), NUMBERS)


@pytest.mark.parametrize("lost", [4, 9, 5000])
def test_truncated_gzip(lost):
    rows = "".join(f"{row},{row % 7}.5\n" for row in range(50_000))
    with pytest.raises(ValueError, match="ended before"):
        read(write(gzip.compress(f"flow rate,y\n{rows}".encode())[:-lost], "t.csv.gz"))


def test_numbered_columns():
    assert_array_equal(read(write(BODY), features=["1"], target="-1", header=False), NUMBERS)
    assert_array_equal(read(write(",0,1\n0,5,6\n"), features=None, target="1"), [[5, 6]])
    with pytest.raises(ValueError, match="--no-header"):
        read(write("5,1\n6,2\n"), features=None, target="1")


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "it's ?.csv", "y=3/t.csv", "~", "T.CSV"])
def test_a_path_is_only_a_path(name):
    write("flow rate,y\n8,9\n", "t1.csv")
    assert_array_equal(read(write(CLEAN, name)), NUMBERS)


def test_names_stay_text():
    name = "a'); DROP TABLE t; --\"{0}"
    path = write('"' + name.replace('"', '""') + '",y,Y\n1,2,3\n')
    assert_array_equal(read(path, features=[name, "Y"]), [[1, 3, 2]])


def test_a_pipe_is_refused_rather_than_half_read():
    os.mkfifo("pipe")
    with pytest.raises(ValueError, match="pipe"):
        read("pipe")


def test_files_are_matched_by_name():
    other = write("Y;Flow rate\n1,5;2\n", "u.csv")
    assert_array_equal(read(write(CLEAN), other), [*NUMBERS, [2, 1.5]])


def test_too_many_columns():
    names = ",".join(f"x{column}" for column in range(10_001))
    with pytest.raises(ValueError, match="limit is 10,000"):
        read(write(f"{names},y\n" + "1," * 10_001 + "1\n"), features=None)


@given(
    st.lists(
        st.tuples(
            st.text(st.sampled_from("a#,;\t\"' \n\r\\é"), max_size=5),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_a_csv_writer_writes_comes_back(rows, separator, end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("note", "flow rate", "y"), *((note, x, 0.5) for note, x in rows)])
    with tempfile.TemporaryDirectory() as folder:
        assert read(write(text.getvalue(), f"{folder}/t.csv"))[:, 0].tolist() == [
            x for _, x in rows
        ]


@given(st.text(st.sampled_from('1,""\n\n\r a'), max_size=14), st.booleans())
def test_arrow_and_the_csv_module_agree(noise, first):
    rows = f"{noise},1,2\n" if first else f"1,2,{noise}\n"
    content = ("note,flow rate,y\nn,0,0\n" if first else "flow rate,y,note\n0,0,n\n") + 2 * rows

    def outcome(**dialect):
        try:
            return read(write(content, f"{folder}/t.csv"), **dialect).tolist()
        except ValueError as error:
            return str(error)

    with tempfile.TemporaryDirectory() as folder:
        assert outcome() == outcome(encoding="ascii")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_slices_end_outside_quotes(monkeypatch, name):
    monkeypatch.setattr(_regular, "_SLICE", 1)
    monkeypatch.setattr("athena_py.cli.tables._text.TextTable._split", None)
    rows = "".join(f'"a\n1,2,3\n""b""",{row},{row % 3},\n' for row in range(30_000))
    content = f"Title\n\nnote,flow rate,y\n{rows}".encode()
    share = read(write(gzip.compress(content) if "gz" in name else content, name), labelled=True)
    assert_array_equal(share.matrix()[:, 0], np.arange(30_000))
    assert_array_equal(share.target, np.arange(30_000) % 3)


def parquet(columns):
    write_table(pa.table(columns), "t.parquet", row_group_size=2048)
    return "t.parquet"


def test_parquet(monkeypatch):
    monkeypatch.setattr(_parquet, "_BATCH_CELLS", 1)
    rows = np.arange(10_000)
    columns = {
        "a.'\"": [Decimal(row) / 100 for row in range(len(rows))],
        "b": rows % 2 == 1,
        "c": pa.array(rows.astype(str)).dictionary_encode(),
        "d": rows + 2**60,
        "__index_level_0__": rows,
        "y": np.float32(rows / 4),
    }
    expected = np.c_[rows / 100, rows % 2, rows, rows + 2**60, rows / 4]
    assert_array_equal(read(parquet(columns), features=None), expected)
    part = _parquet.ParquetTable(Path("t.parquet")).read([2], 1, (Fraction(1, 3), Fraction(2, 3)))
    assert_array_equal(part.values[:, 0], rows[3333:6666])
    assert part.labels[:2].tolist() == ["true", "false"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1] * 3000 + [None], "row 3001, column 'x': the value is missing"),
        ([None], "row 1, column 'x': the value is missing"),
        ([1.0] * 7 + [np.inf], "row 8, column 'x': 'inf' is not a finite"),
        (["north"], "row 1, column 'x': 'north' is not a number"),
        ([date(2020, 1, 1)], "column 'x': holds date"),
    ],
)
def test_parquet_faults(cells, message):
    with pytest.raises(ValueError, match=message):
        read(parquet({"x": cells, "y": range(len(cells))}), features=None)


@pytest.mark.parametrize(("name", "kind"), [("t.parquet", "Parquet"), ("t.npy", ".npy")])
def test_not_what_its_name_says(name, kind):
    with pytest.raises(ValueError, match=f"{name} .*{kind}"):
        read(write(CLEAN, name))


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4"])
@pytest.mark.parametrize("order", "CF")
def test_npy(dtype, order):
    np.save("t.npy", np.array(NUMBERS, dtype, order=order))
    assert_array_equal(read("t.npy", features=None, target="-1"), NUMBERS)


def test_npy_with_fields():
    np.save("t.npy", np.array([("a", 1, 2.5)], [("site", "U1"), ("flow rate", "i4"), ("y", "f4")]))
    assert_array_equal(read("t.npy"), [[1, 2.5]])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [np.nan, 4]]), r"row 1 \(counting from 0\), column '0': 'nan'"),
        (np.ones((2, 2), object), "not a whole .npy file of numbers"),
        (np.ones((2, 2), complex), "complex128"),
        (np.ones((2, 2, 2)), "rows by columns"),
        (np.ones((0, 2)), "no rows"),
    ],
)
def test_npy_faults(array, message):
    np.save("t.npy", array)
    with pytest.raises(ValueError, match=message):
        read("t.npy", features=None, target="1")


def test_npy_without_its_target_is_not_shifted():
    def features(width):
        np.save("t.npy", np.arange(width)[None])
        columns = Columns(["2", "1"], width=4)
        return read_share([Path("t.npy")], columns, Dialect(), Ranks()).matrix().tolist()

    assert (features(4), features(2)) == ([[2, 1]], [[1, 0]])
    with pytest.raises(ValueError, match="must have all 4, or only the 2 features"):
        features(3)


def labels(*cells):
    path = write("flow rate,y\n" + "".join(f"0,{cell}\n" for cell in cells))
    share = read(path, labelled=True)
    return share.classes, share.target.tolist()


def test_labels():
    assert labels("10", "2.0", " 2", "-1") == ([-1, 2, 10], [2, 1, 1, 0])
    assert labels("é ", "e\u0301", "NA", "EU") == (["EU", "NA", "é"], [2, 2, 1, 0])
    assert labels("a", "a\0", "b") == (["a", "b"], [0, 0, 1])
    assert labels("01", "1") == (["01", "1"], [0, 1])
    with pytest.warns(UserWarning, match="'Cat' and 'cat' look alike"):
        assert labels("cat", "Cat")[0] == ["Cat", "cat"]


@pytest.mark.parametrize("cells", [("a", ""), ("a", "#N/A"), ("1", "NA"), ("1", "nan")])
def test_missing_labels(cells):
    with pytest.raises(ValueError, match=r"row 2 \(line 3\), column 'y'.*missing"):
        labels(*cells)
