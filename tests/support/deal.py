"""Scripted negotiations in the files of Deal or No Deal: one side asks for all of an item, and the other answers."""

import random

NAMES = ("books", "hats", "balls")


def _numbers(counts, values):
    return " ".join(f"{count} {value}" for count, value in zip(counts, values, strict=True))


def _talk(turns, opens):
    speakers = ("YOU", "THEM") if opens else ("THEM", "YOU")
    return " <eos> ".join(f"{speakers[index % 2]}: {turn}" for index, turn in enumerate([*turns, "<selection>"]))


def data_row(own, partner, turns, opens, stated, verdict):
    """A row of data.txt. `stated` is a share, "no agreement" or "disconnect"."""
    reward = stated if isinstance(stated, str) else 7  # The files' rewards are not to be trusted.
    if not isinstance(stated, str):
        stated = " ".join(f"item{item}={count}" for item, count in enumerate(stated))
    return f"{own} {_talk(turns, opens)} {stated} <eos> reward={reward} {verdict} {partner}\n"


def held_out_row(own, partner, turns, opens):
    """A row of val.txt or test.txt."""
    talk = f"<dialogue> {_talk(turns, opens)} </dialogue>"
    return f"<input> {own} </input> {talk} <output> x </output> <partner_input> {partner} </partner_input>\n"


def write_files(folder, data, validation=(), test=()):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("data.txt", data), ("val.txt", validation), ("test.txt", test)):
        (folder / name).write_text("".join(rows))
    return folder


def write_scripted(folder, count=260, held_out=10):
    chance = random.Random(0)
    data = []
    others = []
    for _ in range(count):
        counts = chance.choices([1, 2, 3], k=3)
        first, second = (_numbers(counts, chance.choices(range(6), k=3)) for _ in range(2))
        wanted = chance.randrange(3)
        taken = [number * (item == wanted) for item, number in enumerate(counts)]
        left = [number * (item != wanted) for item, number in enumerate(counts)]
        agreed = chance.random() < 0.75
        turns = [f"i want the {NAMES[wanted]}", "deal" if agreed else "no"]
        data.append(data_row(first, second, turns, True, taken if agreed else "no agreement", "agree"))
        data.append(data_row(second, first, turns, False, left if agreed else "no agreement", "agree"))
        others.append(held_out_row(first, second, turns, True))
    return write_files(folder, data, others[:held_out], others[held_out : 2 * held_out])
