"""The manual's examples, and a working folder in which they run as written: small models bear the real ones' names."""

import json
import re
import shlex
import shutil
from typing import NamedTuple

import pandas as pd
from openpyxl import load_workbook

from support.commands import ROOT, read_jsonl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = [ROOT / f"docs/reference/{name}.md" for name in ("commands", "settings", "api")]
HELP_DESK = ROOT / "recipes/environments/helpdesk.py"
MODELS = {
    "roberta": "FacebookAI/roberta-base FacebookAI/roberta-large distilbert/distilroberta-base "
    "sentence-transformers/all-MiniLM-L6-v2 sentence-transformers/all-mpnet-base-v2 "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "gpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct HuggingFaceTB/SmolLM2-360M-Instruct "
    "HuggingFaceTB/SmolLM2-1.7B-Instruct haidequanbu/ESC-Role",
    "qwen2": "Qwen/Qwen2.5-7B-Instruct",
}
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Block(NamedTuple):
    """A fenced block. If the sentence before it ends in "write `NAME`:", it is the text of that `file`."""

    file: str
    language: str
    text: str


def blocks(page):
    pattern = r"(?:[Ww]rite\s`([\w-]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```"
    return [Block(*found) for found in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)]


def contributing_examples(heading):
    """The code blocks of a section of the contributing page."""
    section = (ROOT / "docs/contributing.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def commands(text):
    """Each line's words, without what is [optional], and with the shell's variables filled in."""
    text = text.replace("\\\n", " ")
    for name, value in re.findall(r"^(\w+)=(\S+)$", text, re.MULTILINE):
        text = text.replace(f"${name}", value)
    for line in text.splitlines():
        if re.match(r"(\w+=\S+ )?(headway|accelerate) ", line):
            words = shlex.split(re.sub(r" \[[-.][^]]*]", "", line), comments=True)
            yield words["=" in words[0] :]


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def furnish(folder, tiny, corpus, cards):
    """The models, and the files that the manual takes a reader to have."""
    for architecture, names in MODELS.items():
        for name in names.split():
            link(folder / name, tiny(architecture))
    link(folder / SENTIMENT, tiny.classifier("negative", "positive"))
    link(folder / "recipes", ROOT / "recipes")
    link(folder / "chats.jsonl", corpus / "test.jsonl")
    for name in ("cards.json", "card_high_en.json"):
        (folder / name).write_text(
            json.dumps([{"base": f"{card['base']} {n}"} for n in range(60) for card in json.loads(cards.read_text())])
        )
    rows = [
        (d["id"], {"user": "customer"}.get(m["role"], "agent"), m["content"], *[d["attributes"]["outcome"]] * 2)
        for split in ("train", "validation")
        for d in read_jsonl(corpus / f"{split}.jsonl")
        for m in d["messages"]
    ]
    columns = ["conversation_id", "speaker", "text", "satisfaction", "sold"]
    pd.DataFrame(rows, columns=columns).to_excel(folder / "chats.xlsx", index=False)


def rate(sheet, *copies):
    """Fill in the last column of a sheet of ratings, as each rater would."""
    for step, copy in enumerate(copies, start=1):
        book = load_workbook(sheet)
        for number, row in enumerate(book.active.iter_rows(min_row=2)):
            row[-1].value = number * step % 3 - 1
        book.save(copy)


def furnish_help_desk(folder, chats):
    """The demo's environment and the first of its scripted chats, and a few later ones that have no outcome yet."""
    shutil.copy(HELP_DESK, folder)
    rows = pd.read_csv(chats)
    position = rows.groupby("conversation_id").ngroup()
    rows[position < 160].to_csv(folder / "chats.csv", index=False)
    rows[position.between(160, 165)].drop(columns="stayed").to_csv(folder / "today.csv", index=False)
