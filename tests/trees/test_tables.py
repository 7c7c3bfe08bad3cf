"""Taxonomies in tables as people write them, and the advice that a refusal gives."""

import re
import shlex

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from hypexp.config.taxonomy import TaxonomySettings
from hypexp.errors import UserError
from hypexp.trees.taxonomy import read_taxonomy
from tests.cli import TINY, run_cli
from tests.trees.trees import taxonomy_of

FRUIT = (
    "Class Name (str),Class ID (int),Coarse Class Name (str),Coarse Class ID (int)\n"
    "Gala,0,Apple,0\nFuji,1,Apple,0\nAvocado,2,Avocado,1\nAnjou,3,Pear,2\nKaiser,4,Pear,2\n"
)
FRUIT_NAMES = ["Gala", "Fuji", "Avocado", "Anjou", "Kaiser"]
FRUIT_HEIGHTS = [[0, 1, 2, 2, 2], [1, 0, 2, 2, 2], [2, 2, 0, 2, 2], [2, 2, 2, 0, 1], [2, 2, 2, 1, 0]]
PAIR_HEIGHTS = [[0, 1, 2, 2], [1, 0, 2, 2], [2, 2, 0, 1], [2, 2, 1, 0]]
BIRDS = "species,family,order\ncrow,corvid,perching\njay,corvid,perching\ntit,parid,perching\nemu,emu,emu\n"


@pytest.fixture
def tree(tmp_path):
    def tree(content, classes, **settings):
        (tmp_path / "tree.csv").write_text(content)
        return taxonomy_of(classes, "file", path=str(tmp_path / "tree.csv"), **settings)

    return tree


def advised(refusal):
    """The settings at the end of a message, as a shell and then Hydra would read them."""
    words = shlex.split(re.search(r"add ('?taxonomy\..*)$", str(refusal.value))[1])
    overrides = OverridesParser.create().parse_overrides(words)
    settings = {each.key_or_group.removeprefix("taxonomy."): each.value() for each in overrides}
    return {key: str(value) if type(value) is int else value for key, value in settings.items()}


@pytest.mark.parametrize("classes", [list("4567"), ["4.0", "5.0", "6.0", "7.0"]])
def test_a_column_of_parents_with_a_gap_keeps_the_tree_whole(tree, classes):
    content = pd.DataFrame({"id": range(1, 8), "parent_id": [None, 1, 1, 2, 2, 3, 3]}).to_csv(index=False)
    assert "2,1.0" in content
    assert tree(content, classes).lineages == (
        ("1", "2", "4"),
        ("1", "2", "5"),
        ("1", "3", "6"),
        ("1", "3", "7"),
    )


def test_classes_are_found_where_the_table_spells_them_as_floats(tree):
    assert tree("0.0,a\n1.0,a\n2.0,b\n3.0,b\n", "0123").heights.tolist() == PAIR_HEIGHTS


@pytest.mark.parametrize(
    ("top", "settings"),
    [
        ("", {}),
        ("all,x\nall,y\n", {}),
        ("big group,kind\n", {"header": True}),
        ("", {"child": "0", "parent": "1"}),
    ],
)
def test_parents_first_is_refused_with_the_columns_to_choose(tree, top, settings):
    content = top + "x,A\nx,B\ny,C\ny,D\n"
    with pytest.raises(UserError, match=r"tree\.csv: the classes are parents.*parents first") as refusal:
        tree(content, "ABCD", **settings)
    assert tree(content, "ABCD", **settings | advised(refusal)).heights.tolist() == PAIR_HEIGHTS


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("child,parent\n0,even\n2,Even\n1,odd\n", {}),
        ("child,parent\n0,even\n2,Even\n1,odd\neven,digit\nodd,digit\n", {}),
        ("child,parent\n0,even\n2,even\n1,odd\nEven,digit\nodd,digit\n", {}),
        ("a,b\n0,even\n2,Even\n1,odd\n", {"levels": ["a", "b"]}),
    ],
)
def test_a_node_spelt_in_two_ways_is_refused_by_both(tree, content, settings):
    with pytest.raises(UserError, match=r"'even' and 'Even'|'Even' and 'even'"):
        tree(content, "012", **settings)
    assert tree(content.replace("Even", "even"), "012", **settings).heights[0].tolist() == [0, 2, 1]


def test_a_class_may_be_spelt_like_its_own_group(tree):
    assert tree("child,parent\nkiwi,Kiwi\ngala,Apple\n", ["kiwi", "gala"]).lineages[0][1:] == ("Kiwi", "kiwi")


def test_a_class_may_be_its_own_group(tree):
    names = ["Class Name (str)", "Coarse Class Name (str)"]
    by_links = tree(FRUIT, FRUIT_NAMES, child=names[0], parent=names[1])
    assert by_links.heights.tolist() == FRUIT_HEIGHTS
    assert by_links == tree(FRUIT, FRUIT_NAMES, levels=names)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        ("01234", {"levels": [0, 2], "header": True}),
        ("01234", {"child": "Class Name (str)", "parent": "Coarse Class Name (str)"}),
        ("01234", {"child": "Class ID (int)", "parent": "Coarse Class ID (int)"}),
        (FRUIT_NAMES, {"levels": [1, 3], "header": True}),
        (FRUIT_NAMES, {"levels": [2, 0], "header": True}),
    ],
)
def test_the_wrong_one_of_ids_and_names_is_refused_with_the_right_one(tree, classes, settings):
    with pytest.raises(UserError) as refusal:
        tree(FRUIT, classes, **settings)
    assert tree(FRUIT, classes, **settings | advised(refusal)).heights.tolist() == FRUIT_HEIGHTS


def test_every_rank_is_used_and_a_name_may_recur_at_several(tree):
    taxonomy = tree(BIRDS, ["crow", "jay", "tit", "emu"], levels=["species", "family", "order"])
    assert taxonomy.heights[0].tolist() == [0, 1, 2, 3]
    assert taxonomy.lineages[3][1:] == ("emu", "emu", "emu")
    with pytest.raises(UserError, match=r"taxonomy\.levels"):
        tree(BIRDS, ["crow", "jay"], header=True)


def test_a_name_may_recur_in_two_branches(tree):
    content, levels = "a,b,c\nA,other,x\nB,other,y\nC,other,y\nrest,p,x\nrest,q,y\n", list("abc")
    assert tree(content, "ABC", levels=levels).heights[1].tolist() == [3, 0, 1]
    assert tree(content, ["A", "x/p/rest", "q/rest"], levels=levels).heights[0].tolist() == [0, 2, 3]
    with pytest.raises(UserError, match=r"rest is in several branches.*p/rest, q/rest"):
        tree(content, ["A", "rest"], levels=levels)


def test_an_empty_cell_skips_a_rank_but_not_the_highest(tree):
    assert tree("a,b,c\nA,,x\nB,p,y\nB,p,y\n", "AB", levels=list("abc")).lineages[0][1:] == ("x", "A")
    with pytest.raises(UserError, match=r"row 3 has 'B'.*merged cell"):
        tree("a,b\nA,x\nB,\n", "AB", levels=list("ab"))


@pytest.mark.parametrize(
    "settings", [{"levels": "a"}, {"levels": ["a", "a"]}, {"levels": [0, 1], "child": "0", "parent": "1"}]
)
def test_levels_that_make_no_tree_are_refused(settings):
    with pytest.raises(UserError, match=r"taxonomy\.levels takes"):
        TaxonomySettings("file", "tree.csv", **settings)


def test_a_job_takes_levels_from_a_spreadsheet(tmp_path):
    digits = pd.DataFrame({"digit": range(10), "quarter": [n % 4 for n in range(10)], "half": [0, 1] * 5})
    digits.to_excel(tmp_path / "digits.xlsx", index=False)
    words = [
        "taxonomy=file",
        f"taxonomy.path={tmp_path / 'digits.xlsx'}",
        "taxonomy.levels=[digit,quarter,half]",
    ]
    result = run_cli("train", *words, *TINY, folder=tmp_path / "run")
    assert result.code == 0
    assert read_taxonomy(tmp_path / "run").lineages[7][1:] == ("1", "3", "7")
