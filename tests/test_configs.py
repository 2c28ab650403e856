"""A config's mistakes are named before any data is read."""

import numpy as np
import pytest

import quatkg
from quatkg import QuatkgError
from quatkg.runs.checks import flatten

FIELDS = [
    (name, field) for name in ("facts", "table") for field in flatten(quatkg.load_config(name))
]


@pytest.mark.parametrize(("name", "field"), FIELDS)
def test_every_field_refuses_none_another_type_and_a_number_out_of_range(name, field):
    default = flatten(quatkg.load_config(name))[field]
    wrong = {float: [-1.0, np.nan, np.inf, "1"], int: [-1, 1.5, "1"], bool: ["no"], str: [["a"]]}
    for value in (None, *wrong[type(default)]):
        with pytest.raises(QuatkgError, match=f"^{field} must be "):
            quatkg.train(quatkg.load_config(name, {field: value}), "absent.csv")
    config = quatkg.load_config(name)
    config.update_from_flattened_dict({field: None})
    with pytest.raises(QuatkgError, match=f"^{field} must be "):
        quatkg.train(config, "absent.csv")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("facts", {"data.time_unit": "days"}, "data.time_unit must be auto, second"),
        ("facts", {"data.date_format": "dd/mm/yyyy"}, "data.date_format must be .*strftime"),
        ("facts", {"data.date_format": "mixed"}, "data.date_format must be"),
        ("table", {"data.date_format": "%d/%d/%Y"}, "data.date_format must be"),
        ("table", {"data.date_format": "%D"}, "data.date_format must be"),
        ("facts", {"model.name": "teast", "model.periodic": False}, "periodic must be True for"),
        ("table", {"data.item_column": "a", "data.time_column": "a"}, "another column"),
        ("table", {"data.time_column": "t", "data.features": "x, t"}, "data.features must be"),
        ("table", {"data.features": "x,,y"}, "data.features must be"),
        (
            "table",
            {"replay.history": 0.4, "model.name": "interpolation"},
            "model.name must be one of",
        ),
    ],
)
def test_a_wrong_value_or_combination_is_named(name, changes, message):
    with pytest.raises(QuatkgError, match=message):
        quatkg.train(quatkg.load_config(name, changes), "absent.csv")


def test_numpy_numbers_and_a_numeric_time_unit_are_taken():
    changes = {"seed": np.int64(3), "model.time_weight": 0, "data.time_unit": 10}
    config = quatkg.load_config("facts", changes)
    assert (config.seed, config.model.time_weight, config.data.time_unit) == (3, 0.0, "10")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.model.dims = 8", "mine.py, line 4: .*dims.*dim"),
        ("config.model.dim = 'big'", "mine.py, line 4: .*dim"),
        ("config.model.dim = ", "SyntaxError.*line 4"),
        ("config = None", "must return a ConfigDict"),
    ],
)
def test_a_mistake_in_a_config_file_is_named_with_its_line(line, message, tmp_path):
    lines = ["def get_config():", "import quatkg", "config = quatkg.load_config('demo')", line]
    (tmp_path / "mine.py").write_text("\n    ".join([*lines, "return config"]))
    with pytest.raises(QuatkgError, match=message):
        quatkg.train(tmp_path / "mine.py")
