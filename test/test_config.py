"""Validation of parameters, and loading of parameter files."""

import pytest

from bhg3d_ros import Config


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"crop.max_rnage": 1.0}, "the nearest is 'crop.max_range'"),
        ({"crop.max_range": -1.0}, "crop.max_range must be a number from"),
        ({"crop.max_range": float("nan")}, "got nan"),
        ({"crop.min_range": 2.0}, "must be less than crop.max_range"),
        ({"model.level": 1.5}, "an integer"),
        ({"model.level": True}, "an integer"),
        ({"model.parts": "square"}, "one of general, round"),
        ({"crop.use_box": 1}, "one of True, False"),
        ({"crop.box_min": [0, 0]}, "3 numbers"),
    ],
)
def test_updated_rejects_invalid_parameter_and_states_expected_value(values, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Config().updated(values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_accepts_nested_and_dotted_names_in_any_encoding(tmp_path, encoding):
    parameter_lines = ("use_sim_time: true", "crop: {max_range: 1}", "model.mu0: 1e-2")
    text = "\r\n    ".join(("/**:\r\n  ros__parameters:", *parameter_lines))
    path = tmp_path / "my file.yaml"
    path.write_bytes(text.encode(encoding))
    assert Config.load(path) == Config().updated({"crop.max_range": 1.0, "model.mu0": 0.01})


@pytest.mark.parametrize(
    "text", ["crop: {max_range: 1.0}", "a: [", "bhg3d: {ros__parameters: {crop.range: 1.0}}"]
)
def test_load_names_invalid_file_in_error(tmp_path, text):
    path = tmp_path / "invalid.yaml"
    path.write_text(text)
    with pytest.raises(ValueError, match=r"invalid\.yaml"):
        Config.load(path)
