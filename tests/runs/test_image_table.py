import csv

import numpy as np
import pytest

from hypexp.errors import UserError
from hypexp.runs.image_table import (
    IMAGE_TABLE,
    read_class_table,
    read_image_table,
    text_cells,
    write_image_table,
)

NAMES = ["0007", "NA", "=1+1", "'quoted", 'a,"b"\nc', "-1", "été", "\t@x", "1e5", ""]


def test_names_stay_text_and_come_back_as_they_were(tmp_path):
    labels = np.arange(len(NAMES))
    columns = {"label_index": labels, "prediction_index": labels * 0, "correct": labels == 0}
    columns |= {"loss": labels / 3, "attack/robust_top1": np.where(labels < 2, 1, np.nan)}
    write_image_table(tmp_path, NAMES, [*NAMES, "untested"], columns)
    table = read_image_table(tmp_path)
    assert table["file"].tolist() == table["label"].tolist() == NAMES
    assert set(table["prediction"]) == {"0007"}
    for name, values in columns.items():
        np.testing.assert_allclose(table[name], values, rtol=1e-14)
    classes = read_class_table(tmp_path)
    assert classes["class"].tolist() == [*NAMES, "untested"]
    np.testing.assert_array_equal(classes["top1"], [100, *[0] * 9, np.nan])
    with (tmp_path / IMAGE_TABLE).open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for row in csv.reader(file) for cell in row)


def test_only_what_a_spreadsheet_would_change_gets_an_apostrophe():
    changed = [
        "0007",
        "1e5",
        "1.10",
        "1-2",
        "2024/01/05",
        "12:30",
        "50%",
        "1,000",
        "123456789012",
        "=A1",
        "+1",
    ]
    kept = ["0", "7", "2024", "0007.png", "n01440764", "3d", "été"]
    assert text_cells(changed + kept).tolist() == [f"'{name}" for name in changed] + kept


def test_a_file_name_that_is_not_utf8_is_spelt_out(tmp_path):
    write_image_table(tmp_path, ["caf\udce9.png"], [], {})
    assert read_image_table(tmp_path)["file"].tolist() == ["caf\\udce9.png"]


def test_a_run_without_the_table_is_told_how_to_get_one(tmp_path):
    with pytest.raises(UserError, match="hypexp eval"):
        read_image_table(tmp_path)
