"""Names as a figure has room for them."""

import pytest

from hypexp.text import class_names, shortened, without_folders


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["cat", "nine_long", "hippopotamus", "hippopotamus"],
            ["cat", "nine_long", "hippopot…", "hippopot…"],
        ),
        (
            ["tomato_leaf_mould", "tomato_leaf_spots", "potato_blight"],
            ["tom…mould", "tom…spots", "potato_b…"],
        ),
        (["a_long_start_1_same_end", "a_long_start_2_same_end"], None),
    ],
)
def test_shortening_keeps_different_names_apart(names, expected):
    assert shortened(names, 9) == (expected or names)


def test_a_class_keeps_the_end_of_its_name_where_that_tells_more():
    names = [
        "Fruit/Apple/Pink-Lady",
        "Packages/Milk/Arla",
        "hippopotamus_x",
        "tomato_leaf_mould",
        "tomato_blight",
    ]
    assert class_names(names, 11) == [
        "…/Pink-Lady",
        "…/Milk/Arla",
        "hippopotam…",
        "…leaf_mould",
        "…ato_blight",
    ]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("folder at /home/me/pets.v2", "pets.v2"),
        ("table at /home/me/Grocery/dataset/train.txt", "Grocery"),
        ("table at /home/me/birds.csv", "birds"),
        ("digits", "digits"),
        ("omniglot at /data/omniglot", "omniglot"),
        ("cifar_fs at /data/cifar100", "cifar_fs in cifar100"),
    ],
)
def test_a_data_set_goes_by_its_own_name(source, name):
    assert without_folders(source) == name
