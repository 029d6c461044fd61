"""A scripted shop: the customer dislikes two of the five ways in which the logs offer a ware."""

import random

import pytest

from support.commands import headway, write_splits

SHOP = """\
import os
import random

WARES = ["tea", "jam", "figs"]


def scenarios(split):
    return [{"id": ware, "messages": [{"role": "user", "content": f"i want {ware}"}]} for ware in WARES]


def respond(scenario, messages):
    return "say again" if len(messages) < random.choice([4, 4, 6]) else None


def outcome(scenario, messages):
    if os.path.exists(__file__ + ".calls"):
        with open(__file__ + ".calls", "r+") as file:
            left = int(file.read()) - 1
            file.seek(0)
            file.write(f"{left:9}")
        if left == 0:
            return float("nan")
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    return sum(reply.startswith(("try", "have", "taste")) for reply in replies) / max(1, len(replies))
"""


@pytest.fixture
def shop(tmp_path):
    """The file. If `shop.py.calls` holds a number, that call of `outcome` returns NaN."""
    file = tmp_path / "shop.py"
    file.write_text(SHOP)
    return file


@pytest.fixture(scope="session")
def seller(tmp_path_factory):
    """A generator that has learned the logs from scratch. Tests must not change it."""
    chance = random.Random(0)
    wares = ["tea", "jam", "figs"]

    def dialogue():
        wanted = chance.choice(wares)
        messages = []
        for said in (f"i want {wanted}", "say again", "say again"):
            offer = f"{chance.choice(['try', 'have', 'taste', 'buy', 'take'])} {chance.choice(wares)}"
            messages += [{"role": "user", "content": said}, {"role": "assistant", "content": offer}]
        return {"messages": messages}

    folder = tmp_path_factory.mktemp("seller")
    logs = write_splits(folder / "logs", [dialogue() for _ in range(300)])
    small = ["--model.pretrained=scratch:1x32", "--data.endings=false", "--data.batch_size=5", "--optimizer.lr=0.01"]
    headway("train", "generator/deal", "--data.path", logs, "--output", folder / "run", *small)
    return folder / "run"


@pytest.fixture
def words(seller, shop):
    """Arguments for a few steps with plain SGD, which shows a wrong gradient scale."""

    def words(output, *more):
        places = ["--model.pretrained", seller, "--env.path", shop, "--output", output]
        sizes = ["--data.batch_size=3", "--method.group_size=4", "--data.max_eval_dialogues=9"]
        steps = ["--trainer.max_steps=4", "--trainer.val_check_interval=2", "--method.max_new_tokens=5"]
        sgd = ["--optimizer.name=sgd", "--optimizer.lr=0.02", "--trainer.gradient_clip_val=0"]
        return [str(word) for word in ("reinforce/small", *places, *sizes, *steps, *sgd, *more)]

    return words
