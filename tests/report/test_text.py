"""Names as a figure has room for them."""

import pytest

from hypexp.text import shortened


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
