import io
import re
import unicodedata

import pandas as pd
import pytest

from hypexp.config.embed import HierarchySettings
from hypexp.data.readers.tables import cells
from hypexp.data.readers.tables.links import read_links
from hypexp.errors import UserError
from tests.trees.embedding.graphs import ANIMALS


def rows(pattern="{},{}\n"):
    return "".join(pattern.format(child, parent) for child, parent in ANIMALS)


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "links.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_links(HierarchySettings("file", str(path), **settings))

    return read


SAME = {
    "plain": rows(),
    "no last newline": rows().rstrip(),
    "header": "child,parent\n" + rows(),
    "header in other words": "ID, Parent ID\n" + rows(),
    "parent first": "Parent,Child\n" + rows("{1},{0}\n"),
    "more columns": "n,hyponym,note,hypernym\n" + rows('1,{},"a, b",{}\n'),
    "pandas index": ",child,parent\n" + rows("0,{},{}\n"),
    "byte-order mark": "\ufeff" + rows(),
    "byte-order mark and header": '\ufeff"child","parent"\n' + rows(),
    "crlf": rows("{},{}\r\n"),
    "cr": rows("{},{}\r"),
    "tabs": rows("{}\t{}\n"),
    "semicolons": rows("{};{}\n"),
    "pipes": rows("{}|{}\n"),
    "quoted": rows('"{}";"{}"\n'),
    "padded": rows(' {} , "{}"\n'),
    "padded with NULs": rows("{}\0\0,{}\n"),
    "blank rows": "\n\n" + rows("{},{}\n\n,\n  \n"),
    "empty columns": rows(",{},{},,,\n"),
    "title": "Animals\n\nchild,parent\n" + rows(),
    "title with a comma": "Animals, by class\n\nchild,parent\n" + rows(),
    "excel's separator line": "sep=;\nchild;parent\n" + rows("{};{}\n"),
    "repeated header": "child,parent\n" + rows("{},{}\nchild,parent\n"),
    "declared root": "animal,\n" + rows(),
    "gensim's links to self": rows("{0}\t{0}\n{0}\t{1}\n") + "animal\tanimal\n",
    "joined files": rows('\ufeff"child","parent"\n{},{}\n') + "Child,Parent\n",
    "comments": "# made by hand, in May\n" + rows() + "#note, with a comma, or two\n# the end\n",
    "numpy's header": "# parent,child\n" + rows("{1},{0}\n"),
    "decomposed accents": unicodedata.normalize("NFD", rows()),
}


@pytest.mark.parametrize("name", SAME)
def test_an_ordinary_table_reads_as_the_clean_one(read, name):
    assert read(SAME[name]) == ANIMALS


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("kind,group\n" + rows(), {"header": True}),
        ("Title\nkind,group\n" + rows(), {"header": True}),
        ("A, title\nx,group,kind\n" + rows("1,{1},{0}\n"), {"child": "kind", "parent": "group"}),
        ("kind,name\n" + rows(), {"header": True}),
        (rows("{} {}\n"), {"separator": "space"}),
        (rows("{},x,{}\n"), {"child": "0", "parent": "2"}),
        (rows("{1},{0}\n"), {"child": "1", "parent": "0", "header": False}),
        ("parent,child\n" + rows("{1},{0}\n"), {"child": "1", "parent": "0"}),
        ("x,group,kind\n" + rows("1,{1},{0}\n"), {"child": "kind", "parent": "1"}),
        (",0,1\n" + rows("0,{},{}\n"), {"child": "0", "parent": "1"}),
        (rows().encode("cp1252"), {"encoding": "cp1252"}),
        (rows("{}\t{}\r\n").encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_setting_settles_what_is_ambiguous(read, content, settings):
    assert read(content, **settings) == ANIMALS


def test_names_stay_text(read):
    names = ["NA", "null", "nan", "None", "007", "7", "8.0", "1e3", "TRUE", "#1", "=A1", '5" disk', "猫"]
    assert read("".join(f"{name},0\n" for name in names)) == [(name, "0") for name in names]
    assert read("1,2\n01,2\n") == [("1", "2"), ("01", "2")]


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("cell", ['"Weird Al" songs', '"""Weird Al"" songs"'])
def test_a_name_keeps_its_own_quotes(read, cell, separator):
    links = read(f'{cell}{separator}music\n"a{separator}""b"" c"{separator}music\n')
    assert links == [('"Weird Al" songs', "music"), (f'a{separator}"b" c', "music")]


def test_a_row_that_begins_with_a_hash_is_never_silent(read, capsys):
    assert read(rows() + "# note, with a comma\n# of legs,dog\n") == [*ANIMALS, ("# of legs", "dog")]
    out = capsys.readouterr().out
    assert re.search("as comments.*row 9", out) and re.search("look like data.*row 10", out)


def test_ids_are_not_taken_for_the_headings_0_and_1(read):
    assert read("1,0\n2,0\n", child="0", parent="1") == [("1", "0"), ("2", "0")]


def test_a_first_row_of_0_and_1_is_asked_about(read):
    content = "0,1\n2,1\n3,0\n"
    with pytest.raises(UserError, match=r"header=true if it is, or hierarchy\.header=false"):
        read(content, child="0", parent="1")
    assert read(content, child="0", parent="1", header=True) == [("2", "1"), ("3", "0")]
    assert read(content, child="0", parent="1", literal=True) == [("2", "1"), ("3", "0")]
    assert read(content, child="0", parent="1", header=False) == read(content)
    assert read(content)[0] == ("0", "1")


def test_an_index_does_not_make_a_link_of_the_header(read):
    content = ",0,1\n" + "".join(f"{n},{child},{parent}\n" for n, (child, parent) in enumerate(ANIMALS))
    with pytest.raises(UserError, match="may be a header"):
        read(content, child="1", parent="2")


def advised(message):
    return dict(re.findall(r"hierarchy\.(child|parent)=(\w+)", message))


@pytest.mark.parametrize("pattern", ["{} {}\n", "{}\t{}\n"])
def test_the_advice_on_a_table_that_lists_parents_first_works(read, pattern):
    star = [(leaf, "root") for leaf in "abcde"]
    content = "".join(pattern.format(parent, child) for child, parent in star)
    settings = {"separator": "space"} if " " in pattern else {}
    with pytest.raises(UserError, match="roots far outnumber leaves") as refusal:
        read(content, **settings)
    swapped, kept = (read(content, **settings, **advised(line)) for line in str(refusal.value).splitlines())
    assert swapped == star and kept == [(parent, child) for child, parent in star]
    assert read(pattern.format("child", "parent") + content, **settings) == kept


def test_names_are_not_linked_to_the_ids_of_parents(read):
    content = "category_id,name,parent_id\n1,animal,\n2,mammal,1\n3,dog,2\n"
    with pytest.raises(UserError, match="could be 'category_id'") as refusal:
        read(content)
    assert read(content, **advised(str(refusal.value))) == [("2", "1"), ("3", "2")]


def test_parquet_and_spreadsheets_read_as_text_does(read, tmp_path):
    frame = pd.DataFrame({"parent": [None, 7, 7], "child": ["7", "0007", "NA"]})
    links = [("0007", "7"), ("NA", "7")]
    frame.to_parquet(tmp_path / "links.parquet")
    assert read_links(HierarchySettings("file", str(tmp_path / "links.parquet"))) == links
    with pd.ExcelWriter(book := io.BytesIO(), engine="openpyxl") as writer:
        frame[:2].to_excel(writer, sheet_name="old")
        pd.DataFrame().to_excel(writer, sheet_name="empty")
        frame.to_excel(writer, sheet_name="new", startrow=2, startcol=1, index=False)
    with pytest.raises(UserError, match=r"sheets are 'old', 'new'\. .*hierarchy\.sheet="):
        read(book.getvalue())
    assert read(book.getvalue(), sheet="new") == links


def test_names_may_hold_other_separators(read):
    assert read("a, b\tc; d\ne, f\tc; d\n") == [("a, b", "c; d"), ("e, f", "c; d")]
    assert read('"a,b",c;d\ne,c;d\n', separator="comma") == [("a,b", "c;d"), ("e", "c;d")]
    assert read("child;parent\na,b;c\n") == [("a,b", "c")]


def test_nodes_may_be_called_child_and_parent(read):
    assert read("a,child\nchild,parent\n") == [("a", "child"), ("child", "parent")]
    assert read("child,parent\na,b\n", header=False) == [("child", "parent"), ("a", "b")]


def test_rows_are_numbered_as_in_the_file(read):
    assert read("\n" * 7 + "animal\n" + rows()) == ANIMALS
    with pytest.raises(UserError, match="row 9 has the parent 'cat' but no child"):
        read(rows() + ",cat\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("child,parent\n", "no links"),
        (rows("{} {}\n"), "hierarchy.separator=space"),
        ("a,b;c\nd,e;c\n", "comma or the semicolon"),
        ("kind,group\n" + rows(), r"row 1 \('kind', 'group'\) may be a header"),
        (rows("{},{},1\n"), r"row 1 holds 'mammal' \(0\), 'animal' \(1\), '1' \(2\)"),
        (rows() + "dog, wild,dog\n", "row 9 holds"),
        ("child,parent\n" + rows() + "dog, wild,dog\n", "row 10 has more cells"),
        ("id,name,parent\n1,a,2\n", "hierarchy.child=COLUMN"),
        (rows() + "\nfish,\n", "row 10: 'fish' has no parent and no child"),
        ("child,parent\n" + rows() + "parent,child\n", "row 10 repeats the header in another order"),
        ("a," * 250_000, "1,024 columns"),
        (rows() + "a," * 250_000, "1,024 columns"),
        (b"PK\x03\x04 cut short", "save it again"),
        (rows() + '"fish,animal\n', "open quote"),
        (rows() + '"fish,animal\ncod",fish\n', "row 9: .* several lines"),
        (rows() + "x" * 501 + ",dog\n", "500 characters"),
        (rows("{},{}" + ",x" * 1100 + "\n"), "1,024 columns"),
        (rows().encode("cp1252"), "not UTF-8 text.*hierarchy.encoding"),
        (rows().encode("utf-16"), "not UTF-8 text"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(UserError, match=rf"links\.csv.*{cause}"):
        read(content)


def test_a_missing_heading_is_named(read):
    with pytest.raises(UserError, match=r"no header has 'kind': row 1 holds 'child'.*hierarchy\.child"):
        read("child,parent\n" + rows(), child="kind", parent="parent")


def test_a_file_past_the_limit_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(cells, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        read(b"\xff" * 11)
