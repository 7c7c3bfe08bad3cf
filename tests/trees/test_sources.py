import re
from itertools import pairwise

import numpy as np
import pytest

from hypexp.errors import UserError
from hypexp.trees import wordnet
from tests.trees.embedding.test_wordnet import write_database
from tests.trees.trees import CIFAR100, taxonomy_of, write_links

# Each class's superclass, in the official order, and the brackets that the papers put around those.
LETTERS = (
    "eboiaghhsddojshldjhlglfkhgnpdpalbkmoqjlfftiipnorskqerecaresrkdcmmqmbjtckabqmjnpnqtcegtffitsbcpgarion"
)
LEVELS = ("ilmoq hnp ab cer dfg j st k", "ilmoqhnpab cer dfgjst k", "ilmoqhnpabcer dfgjstk")


@pytest.fixture
def from_links(tmp_path):
    def read(classes, links):
        pairs = [link.split(">") for link in links.split()]
        return taxonomy_of(classes, "file", path=write_links(tmp_path / "links.csv", pairs))

    return read


def test_cifar100_has_the_published_heights():
    heights = taxonomy_of(CIFAR100, "cifar100").heights
    groups = [list(range(100)), list(LETTERS)]
    groups += [
        [next(each for each in level.split() if letter in each) for letter in LETTERS] for level in LEVELS
    ]
    apart = [np.array(group)[:, None] != np.array(group) for group in groups]
    np.testing.assert_array_equal(heights, sum(apart))
    assert np.bincount(heights.ravel()).tolist() == [100, 400, 1050, 2100, 1800, 4550]
    assert heights[heights > 0].mean() == pytest.approx(3.9141, abs=5e-5)
    assert [np.sort(heights)[:, :rank].mean() for rank in (5, 20)] == pytest.approx([0.8, 2.0625])
    assert np.linalg.eigvalsh(1 - heights / 5)[0] == pytest.approx(0.2)
    np.testing.assert_array_equal(
        taxonomy_of(CIFAR100, "cifar100", superclasses=True).heights, sum(apart[:2])
    )


def test_some_classes_keep_their_heights_in_any_order_and_spelling():
    tree = taxonomy_of(["Oak Tree", "rose", "wolf", "maple-tree"], "cifar100")
    assert tree.heights[0].tolist() == [0, 2, 4, 1] and tree.lineages[0][0] == "living"


def test_an_uneven_tree_counts_the_longest_path_to_a_class(from_links):
    tree = from_links("abc", "a>x b>y y>x c>r x>r unused>z z>deep deep>y r>top")
    assert tree.lineages == (("r", "x", "a"), ("r", "x", "y", "b"), ("r", "c"))
    assert tree.heights.tolist() == [[0, 2, 3], [2, 0, 3], [3, 3, 0]]
    assert tree.distances[tree.leaves][:, tree.leaves].tolist() == [[0, 3, 3], [3, 0, 4], [3, 4, 0]]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ("a>pet a>wild wild>beast beast>r pet>r b>r", ["r beast wild a", "r b"]),  # the deeper parent
        ("a>y a>x x>r y>r b>r", ["r x a", "r b"]),  # or else the first by name
        ("a>x b>y", ["all x a", "all y b"]),
        ("b>a a>r", ["a a", "a b"]),
    ],
)
def test_what_is_no_tree_becomes_one_by_the_documented_rules(links, expected, from_links):
    for rows in (links, " ".join(reversed(links.split()))):
        assert [" ".join(lineage) for lineage in from_links("ab", rows).lineages] == expected


@pytest.mark.parametrize(
    ("classes", "links", "phrase"),
    [
        (["cat", "dog", "eel"], "cat>r fox>r", "links.csv: dog, eel."),
        (["cat", "DOG"], "cat>r dog>r Dog>r", "DOG is named twice"),
        (["pets/cat", "wild/cat"], "cat>r dog>r", "pets/cat and wild/cat are both cat"),
        (["a", "b"], "a>x x>y y>x b>x", "cycle"),
        (
            ["n0", "n1"],
            " ".join(f"n{low}>n{high}" for low, high in pairwise(range(400))),
            "n0 is over the limit",
        ),
    ],
    ids=["missing", "two spellings", "two classes", "cycle", "deep"],
)
def test_a_fault_is_refused_by_name(classes, links, phrase, from_links):
    with pytest.raises(UserError, match=re.escape(phrase)):
        from_links(classes, links)


def test_nested_folders_may_repeat_a_name_in_another_branch():
    tree = taxonomy_of(["car/other/van", "pet/cat", "pet/other/eel", "pet/other/rat"], "folders")
    assert tree.heights[2].tolist() == [3, 2, 0, 1]
    with pytest.raises(UserError, match="only cat, dog"):
        taxonomy_of(["cat", "dog"], "folders")


def test_wordnet_knows_a_class_by_its_id_or_its_name(tmp_path):
    path = str(write_database(tmp_path / "dict"))
    tree = taxonomy_of(["n00000004-Rex", "mammal.n.01"], "wordnet", path=path)
    assert tree.lineages[0] == ("thing.n.01", "dog.n.02", "dog.n.01", "old_rex.n.01")
    with pytest.raises(UserError, match="missing from taxonomy=wordnet: n00000009"):
        taxonomy_of(["n00000004", "n00000009"], "wordnet", path=path)
    with pytest.raises(UserError, match=r"Point taxonomy\.path"):
        taxonomy_of("ab", "wordnet", path=str(tmp_path / "nowhere"))


@pytest.mark.slow
@pytest.mark.skipif(not wordnet.database_in(wordnet.SYSTEM_FOLDER), reason="WordNet is not installed.")
def test_imagenets_ids_find_their_synsets():
    tench, springer, parachute = taxonomy_of(["n01440764", "n02102040", "n03888257"], "wordnet").lineages
    assert (tench[-1], parachute[-1]) == ("tench.n.01", "parachute.n.01") and "canine.n.02" in springer
