"""Masking's misses and false alarms beside a trivial rule's, and how often it fires on corpora and what it costs.

python benchmarks/masking.py cases [development] [--show]
python benchmarks/masking.py corpora PREPARED_CORPUS ... [--names MODEL] [--limit DIALOGUES] [--show]

The cases are model-written, one a line. `<kind:text>` marks a detail, and ` // ` separates messages. `{20}`,
`{20 hex}` and `{20 capitals}` stand for that many random characters, so that no file holds anything like a real key.
"""

import argparse
import random
import re
import string
import time
from collections import Counter
from pathlib import Path

from headway.datamodules.corpus import Corpus
from headway.datamodules.privacy.details import ANY_PLACEHOLDER, KINDS
from headway.datamodules.privacy.masker import Masker
from headway.datamodules.schema import Message

MARK = re.compile(rf"<({'|'.join(KINDS)}):([^>]+)>")
ALPHABETS = {None: string.ascii_letters + string.digits, "hex": "0123456789abcdef", "capitals": string.ascii_uppercase}


def read_cases(name):
    """Return each case as a list of marked messages."""
    draw = random.Random(0)
    text = (Path(__file__).with_name("masking_cases") / f"{name}.txt").read_text(encoding="utf-8")
    text = re.sub(r"\{(\d+)(?: (\w+))?\}", lambda run: "".join(draw.choices(ALPHABETS[run[2]], k=int(run[1]))), text)
    return [line.split(" // ") for line in text.splitlines() if not line.startswith("# ")]


def by_headway(texts):
    return [message.content for message in Masker().messages([Message(role="user", content=text) for text in texts])]


def by_trivial_rule(texts):
    """Mask anything with an @, and every run of seven or more digits, which may have separators."""
    return [re.sub(r"\+?\(?\d(?:[ ().-]{0,2}\d){6,}", "[PHONE]", re.sub(r"\S*@\S*", "[EMAIL]", text)) for text in texts]


def replaced_spans(text, masked):
    """Return the kind of each placeholder, and the positions in the text that it stands for."""
    pattern = "(.+?)".join(map(re.escape, ANY_PLACEHOLDER.split(masked)))
    match = re.fullmatch(pattern, text, re.DOTALL)
    kinds = [placeholder[1:-1].lower() for placeholder in ANY_PLACEHOLDER.findall(masked)]
    return [(kind, set(range(*match.span(group)))) for group, kind in enumerate(kinds, 1)]


def marked_spans(marked):
    """Return the kind of each marked detail, and the positions of its letters and digits in the unmarked text."""
    spans = []
    for mark in MARK.finditer(marked):
        start = len(MARK.sub(r"\2", marked[: mark.start()]))
        spans.append((mark[1], {start + index for index, character in enumerate(mark[2]) if character.isalnum()}))
    return spans


def count_errors(cases, mask, show):
    """A detail is missed if any letter or digit of it is left. A false alarm is a placeholder that covers no detail."""
    counts = Counter()
    for case in cases:
        texts = [MARK.sub(r"\2", marked) for marked in case]
        for marked, text, masked in zip(case, texts, mask(texts), strict=True):
            details = marked_spans(marked)
            replaced = replaced_spans(text, masked)
            hidden = set().union(*(positions for _, positions in replaced))
            personal = set().union(*(positions for _, positions in details))
            errors = [("missed", kind) for kind, positions in details if positions - hidden]
            errors += [("false", kind) for kind, positions in replaced if not positions & personal]
            counts.update(errors + [("details", kind) for kind, _ in details])
            if show and errors:
                print(errors, " // ".join(case), "->", masked)
    for column in ("details", "missed", "false"):
        counts[column, "all"] = sum(counts[column, kind] for kind in KINDS)
    return counts


def measure_cases(name, show):
    cases = read_cases(name)
    ours = count_errors(cases, by_headway, show)
    trivial = count_errors(cases, by_trivial_rule, show=False)
    print(f"{len(cases)} cases, {sum(not MARK.search(' '.join(case)) for case in cases)} of them without a detail")
    print("| Kind | Details | Missed | False alarms | Trivial rule: missed | Trivial rule: false alarms |")
    for kind in (*KINDS[:-1], "all"):
        cells = [ours["details", kind], ours["missed", kind], ours["false", kind]]
        cells += [trivial["missed", kind], trivial["false", kind]]
        print(f"| {kind} | {' | '.join(map(str, cells))} |")
    unmarked = [[MARK.sub(r"\2", marked) for marked in case] for case in cases] * 20
    started = time.process_time()
    messages = sum(len(by_headway(texts)) for texts in unmarked)
    print(f"{(time.process_time() - started) / messages * 1e6:.0f} CPU seconds a million such messages")


def measure_corpus(folder, names, limit, show):
    dialogues = [dialogue for split in Corpus(folder).read().values() for dialogue in split][:limit]
    masker = Masker(names)
    started = time.process_time()
    masked = [masker.dialogue(dialogue) for dialogue in dialogues]
    seconds = time.process_time() - started
    pairs = [
        (message.content, masked_message.content)
        for dialogue, masked_dialogue in zip(dialogues, masked, strict=True)
        for message, masked_message in zip(dialogue.messages, masked_dialogue.messages, strict=True)
    ]
    changed = [(text, masked_text) for text, masked_text in pairs if text != masked_text]
    print(f"{folder}: {len(changed)} of {len(pairs)} messages changed; in all fields, {dict(masker.counts)}")
    print(f"{seconds / len(pairs) * 1e6:.0f} CPU seconds a million messages")
    for text, masked_text in changed if show else ():
        for kind, positions in replaced_spans(text, masked_text):
            print(f"  {kind}: {text[max(0, min(positions) - 50) : max(positions) + 20]!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cases", "corpora"])
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--names", metavar="MODEL")
    parser.add_argument("--limit", type=int, metavar="DIALOGUES")
    parser.add_argument("--show", action="store_true", help="print each error, or each detail that was found")
    options = parser.parse_args()
    finder = None
    if options.names:
        from headway.models.encoders.names import Names

        finder = Names(options.names)
    if options.what == "cases":
        measure_cases(options.inputs[0] if options.inputs else "held_out", options.show)
    else:
        for corpus in options.inputs:
            measure_corpus(corpus, finder, options.limit, options.show)
