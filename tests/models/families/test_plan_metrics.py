import pytest

from headway.datamodules.schema import Act, Plan
from headway.datamodules.text.prompts import ACT_MEANINGS, parse_plan
from headway.models.families.plan_metrics import act_f1


def plan(*indices, approximate=False):
    return Plan(acts=[Act(act=list(ACT_MEANINGS)[index], approximate=approximate) for index in indices])


def test_f1_counts_an_invalid_plan_as_no_acts_and_can_leave_out_approximate_labels():
    scores = act_f1([plan(0, 1), None, plan(2)], [plan(1), plan(1), plan(2, approximate=True)])
    assert scores == pytest.approx({"act_f1": 2 / 3, "act_f1_macro": (2 / 3 + 1) / 7, "act_f1_exact": 1 / 2})


@pytest.mark.parametrize(
    "text", ["", "Sure!", '{"acts": []}', '{"acts": [{"act": "hug"}]}', '{"acts": [{"act": "providing_inf']
)
def test_what_is_not_a_plan_is_invalid(text):
    assert parse_plan(text) is None
