"""Text files as people save them give the clean table's rows, or a message that names the cause."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskem import open as open_table

VALUES = [[1.5, 20], [3, -4.25], [5, 6]]
NAMES = ("a", "b")
BODY = "1.5,20\n3,-4.25\n5,6\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "it's a [table].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = open_table(path, **options)
        return rows.feature_names, np.concatenate([part.read().values for part in rows.parts])

    return read


READABLE = {
    "clean": ("a,b\n" + BODY, NAMES),
    "no final newline": ("a,b\n" + BODY.strip(), NAMES),
    "semicolons": ("a;b\n1,5;20\n3;-4,25\n5;6\n", NAMES),
    "semicolons, no header": ("1,5;20,0\n3,0;-4,25\n5,0;6,0\n", None),
    "commas in names": ("a, m;b, s\n1,5;20,0\n3,0;-4,25\n5,0;6,0\n", ("a, m", "b, s")),
    "quoted decimal commas": ('a,b\n"1,5",20\n3,"-4,25"\n5,6\n', NAMES),
    "tabs": (("a,b\n" + BODY).replace(",", "\t"), NAMES),
    "byte-order mark": ("\ufeffa,b\n" + BODY, NAMES),
    "byte-order mark, no header": ("\ufeff" + BODY, None),
    "CRLF": (("a,b\n" + BODY).replace("\n", "\r\n"), NAMES),
    "CR": (("a,b\n" + BODY).replace("\n", "\r"), NAMES),
    "blank lines": ("\na,b\n\n1.5,20\n  \n3,-4.25\n5,6\n\n", NAMES),
    "spaces": (("a,b\n" + BODY).replace(",", ", "), NAMES),
    "no header": (BODY, None),
    "title": ("Casts, by depth\n\na,b\n" + BODY, NAMES),
    "padded title": ("Casts,\n,\na,b\n" + BODY, NAMES),
    "comments": ("# made today, by me\na,b\n" + BODY, NAMES),
    "savetxt": ("# a,b\n" + BODY, NAMES),
    "sep line": ("sep=;\na;b\n" + BODY.replace(",", ";"), NAMES),
    "trailing delimiter": ("a,b\n" + BODY.replace("\n", ",\n"), NAMES),
    "pandas index": (",a,b\n7,1.5,20\n3,3,-4.25\n9,5,6\n", NAMES),
    "pandas index, saved twice": (",Unnamed: 0,a,b\n0,0,1.5,20\n1,1,3,-4.25\n2,2,5,6\n", NAMES),
    "pandas defaults": (",0,1\n0,1.5,20\n1,3,-4.25\n2,5,6\n", None),
    "R write.csv": ('"","a","b"\n"x",1.5,20\n"y",3,-4.25\n"z",5,6\n', NAMES),
    "R write.table": ('"a"\t"b"\n"1"\t1.5\t20\n"2"\t3\t-4.25\n"3"\t5\t6\n', NAMES),
    "Latin-1 title": (("20 °C\na,b\n" + BODY).encode("latin-1"), NAMES),
}


@pytest.mark.parametrize(("content", "names"), READABLE.values(), ids=READABLE)
def test_saved_forms_give_the_same_rows(read, content, names):
    found, values = read(content)
    assert found == names
    assert_array_equal(values, VALUES)


REFUSED = {
    "text": ("a,site\n1,north\n2,south\n", "'site' holds text such as 'north'.*variables="),
    "dates": ("day,a\n2024-01-02,1\n2024-01-03,2\n", "'day'.*--variables"),
    "units": ("a,b\nm,s\n" + BODY, r"line 2 \(m \| s\).*add 2 to skip_lines="),
    "row numbers": ("id,a\n1,.5\n2,.1\n3,.7\n4,.2\n", "'id' counts the rows"),
    "years": ("year,n\n1900,13\n1901,14\n1902,8\n1903,10\n", "'year' counts the rows"),
    "row numbers, no header": ("0,.5\n1,.1\n2,.7\n3,.2\n", "'0' counts the rows"),
    "numeric header": ("400,410\n" + "1.5,2.5\n" * 3, r"line 1 \(400 \| 410\).*header=True"),
    "numeric header and index": (",400,410\n" + "8,1.5,2.5\n" * 3, "header=True"),
    "default labels": ("0,1,2\n4,1,0\n2,2,7\n", "header=True"),
    "bad first row": ("oops,2,3\n4,5,6\n7,8,9\n", "header or data"),
    "bad first row under a header": ("a,b\noops,2\n4,5\n7,8\n", "'a'.*'oops'"),
    "1,234": ("a;b\n1,234;5\n2,500;6\n", "'1,234'.*decimal=','"),
    "1.234": ("a;b\n1.234;5\n2.500;6\n", "'1.234'.*decimal='.'"),
    "thousands": ('a,b\n"1,234",5.5\n2,6\n', "'a'.*'1,234'"),
    "one column of decimal commas": ("a\n1,5\n2,25\n", "delimiter=';'"),
    "short row": ("a,b,c\n1,2,3\n4,5\n6,7,8\n9,1,2\n", r"line 3 \(4 \| 5\).*Expected 3 columns, got 2"),
    "late text": ("a,b\n" + "1,2\n" * 30_000 + "3,#DIV/0!\n", "'b'.*#DIV/0!"),
    "unclosed quote": ("a,b\n" + "1,2\n" * 30_000 + '3,"4\n5,6\n', "unclosed quote"),
    "repeated name": ("a,a\n" + BODY, "more than one column named"),
    "UTF-16": (("a,b\n" + BODY).encode("utf-16"), "not UTF-8"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_forms_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "names", "values"),
    [
        ("400,410\n1.5,2.5\n", {"header": True}, ("400", "410"), [[1.5, 2.5]]),
        ("400,410\n1.5,2.5\n", {"header": False}, None, [[400, 410], [1.5, 2.5]]),
        ("a;b\n1,234;5\n", {"decimal": ","}, NAMES, [[1.234, 5]]),
        ("a\n1,5\n2,25\n", {"delimiter": ";"}, ("a",), [[1.5], [2.25]]),
        ("a,b\nm,s\n1,2\n", {"skip_lines": 2}, NAMES, [[1, 2]]),
        ("Made,today\na,b\nm,s\n1,2\n", {"skip_lines": [1, 3]}, NAMES, [[1, 2]]),
        ("a\n\n1\n\n\n2\n\n", {}, ("a",), [[np.nan], [1], [np.nan], [np.nan], [2], [np.nan]]),
        ("a;b\n1;1,234\n", {"variables": "a"}, ("a",), [[1]]),
        ("a b\n1 2\n", {"delimiter": " "}, NAMES, [[1, 2]]),
        ("x,1,2\ny,4,3\n", {"variables": [2, 1]}, None, [[2, 1], [3, 4]]),
        ('a,b\n1,5" pipe\n2,x\n', {"variables": "a"}, ("a",), [[1], [2]]),
        ("id\n0\n1\n2\n3\n", {}, ("id",), [[0], [1], [2], [3]]),
        ("a,b\nTrue,1\nFalse,0\n", {}, NAMES, [[1, 1], [0, 0]]),
        ("a,b\nNA,2\n,\n3, \n", {}, NAMES, [[np.nan, 2], [np.nan, np.nan], [3, np.nan]]),
    ],
)
def test_options_and_cells(read, content, options, names, values):
    found = read(content, **options)
    assert found[0] == names
    assert_array_equal(found[1], values)


def test_a_late_fraction_in_a_column_of_integers_is_kept(read):
    assert_array_equal(read("a,b\n" + "1,2\n" * 30_000 + "0.5,1e3\n")[1][-1], [0.5, 1000])


def test_a_column_that_starts_late_is_not_dropped(read):
    early = "1.5,20,\n" * 20_000
    assert read(early)[1].shape == (20_000, 2)
    with pytest.raises(ValueError, match=r"Column 2 .* has values later"):
        read(early + "3,4,5\n")
    assert_array_equal(read("a,b,c\n" + early + "3,4,5\n")[1][-1], [3, 4, 5])
