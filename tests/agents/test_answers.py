"""The JSON schemas that models are sent."""

import json

import pytest

from headway.agents.answers import Assessment, Queries, Recalled, Score, Update, contents_shape, plan_shape
from headway.datamodules.text.prompts import ACT_MEANINGS


@pytest.mark.parametrize(
    "shape", [Queries, Recalled, Assessment, Update, Score, plan_shape(tuple(ACT_MEANINGS)), contents_shape(2)]
)
def test_no_docstring_reaches_a_model(shape):
    assert "description" not in json.dumps(shape.model_json_schema())


def test_a_schema_bounds_its_texts_and_allows_no_other_field():
    assert Recalled.model_json_schema() == {
        "additionalProperties": False,
        "properties": {"recalled": {"maxLength": 300, "minLength": 1, "title": "Recalled", "type": "string"}},
        "required": ["recalled"],
        "title": "Recalled",
        "type": "object",
    }
