import numpy as np
import pytest

from headway.core.errors import HeadwayError
from headway.datamodules.preparation.acceptability import Acceptability, is_demographic
from headway.datamodules.schema import Dialogue
from support.commands import chat


def dialogue(**attributes):
    return Dialogue.model_validate(chat("hi", attributes=attributes))


@pytest.mark.parametrize("seed", range(3))
def test_it_is_equation_1_with_the_training_statistics(seed):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(40, 3)) @ generator.normal(size=(3, 3)) + 5
    dialogues = [dialogue(gift=a, mood=b, trust=c) for a, b, c in values]
    formula = Acceptability.fit(dialogues[:30], "gift")
    standard = (values - values[:30].mean(0)) / values[:30].std(0)
    assert [formula(d) for d in dialogues] == pytest.approx(standard @ np.corrcoef(values[:30].T)[0])


def test_a_missing_outcome_gives_no_score_and_a_missing_other_counts_as_its_mean():
    formula = Acceptability.fit(
        [dialogue(gift=0, mood=1, same=3), dialogue(gift=2, mood=5, same=3), dialogue(mood=99)], "gift"
    )
    assert formula(dialogue(mood=5)) is None
    assert formula(dialogue(gift=float("nan"), mood=5)) is None
    assert formula(dialogue(gift=2)) == formula(dialogue(gift="2", mood=3)) == 1


def test_demographics_and_identifiers_enter_only_when_named():
    training = [dialogue(gift=i, customerAge=20 + i, income=i * i, average_wait=-i, customer_id=i) for i in range(4)]
    assert list(Acceptability.fit(training, "gift").terms) == ["gift", "average_wait"]
    assert list(Acceptability.fit(training, "gift", ["income"]).terms) == ["gift", "income"]
    assert all(map(is_demographic, ["AGE", "persuadee_age", "Gender", "marital status", "race.x"]))
    assert not any(map(is_demographic, ["engagement", "messages", "agent_rating", "trace"]))


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        ([1, 2], "gifts", "Did you mean 'gift'"),
        ([1, 1], "gift", "the same in all 2"),
        ([1, 2, "1,5"], "gift", "must be a number"),
    ],
)
def test_an_outcome_that_cannot_be_used_is_an_error(values, name, message):
    with pytest.raises(HeadwayError, match=message):
        Acceptability.fit([dialogue(gift=value) for value in values], name)
