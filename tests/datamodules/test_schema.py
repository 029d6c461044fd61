from random import Random

from headway.datamodules.schema import Message, are_spoken_turns, spoken_turns


def test_the_quick_check_for_whole_turns_agrees_with_joining_them():
    random, verdicts = Random(0), []
    for _ in range(2000):
        roles = random.choices(["user", "assistant", "system", "tool"], [5, 5, 1, 1], k=random.randint(0, 3))
        messages = [Message(role=role, content=random.choice(["a", "b c", "a", " a", "", " "])) for role in roles]
        unchanged = [(m.role, m.content) for m in spoken_turns(messages)] == [(m.role, m.content) for m in messages]
        assert are_spoken_turns(messages) == unchanged
        verdicts.append(unchanged)
    assert 500 < sum(verdicts) < 1500
