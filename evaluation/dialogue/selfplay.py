"""Playing the self-play experiment of the progression paper's section 4.3, in shares that resume."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from headway.agents.environments.selfplay import play
from headway.agents.generator import Generator
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Lookahead
from headway.core.errors import HeadwayError
from headway.core.journal import claim, open_journal, read_journal
from headway.core.progress_bars import progress_bar
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import as_line, parse_dialogue
from headway.datamodules.schema import Dialogue, Message, fingerprint, said_by, spoken_turns
from headway.models.loading.location import identity
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import load_scorer
from headway.models.settings import Sampling

Key = tuple[str, int, str]  # mode, seed and the context's fingerprint


def choose_contexts(
    corpus: Corpus, split: str, length: int, intent: IntentClassifier | None
) -> tuple[list[Dialogue], dict[str, int]]:
    """The split's openings in which the user has not yet agreed, and the count after each filter."""
    dialogues = corpus.read()[split]
    openings = [
        Dialogue(id=dialogue.id, messages=[Message(role=turn.role, content=turn.content) for turn in spoken[:length]])
        for dialogue in dialogues
        if len(spoken := spoken_turns(dialogue.messages)) >= length
    ]
    openings = list({fingerprint(opening): opening for opening in openings}.values())
    counts = {"in the split": len(dialogues), f"with {length} utterances": len(openings)}
    name = corpus.manifest.get("corpus")
    if name in published() and (pledges := source_named(name).pledges):
        openings = [d for d in openings if not any(pledges(m.content) for m in said_by("user", d.messages))]
        counts["without an early pledge"] = len(openings)
    elif intent:
        chances = intent.probabilities([opening.messages for opening in openings])
        openings = [opening for opening, chance in zip(openings, chances, strict=True) if chance <= 0.5]
        counts["without an early pledge"] = len(openings)
    if not openings:
        filters = ", ".join(f"{count} {name}" for name, count in counts.items())
        raise HeadwayError(f"{corpus.file(split)} gives no context: {filters}. Try a lower --context.")
    return openings, counts


@dataclass
class Experiment:
    """Modes, seeds and contexts may be added to a folder later. The rest must stay as it was."""

    folder: Path
    contexts: Sequence[Dialogue]
    modes: Sequence[Lookahead]
    seeds: int
    generator: str
    progression: str
    sampling: Sampling
    utterances: int = 10
    int8: bool = False

    def keys(self) -> Iterator[Key]:
        for seed in range(self.seeds):
            yield from ((str(mode), seed, fingerprint(context)) for mode in self.modes for context in self.contexts)

    def _journals(self) -> list[Path]:
        return sorted(self.folder.glob("dialogues-*.jsonl"))

    def played(self) -> dict[Key, Dialogue]:
        found = {}
        for dialogue in (dialogue for path in self._journals() for dialogue in read_journal(path, parse_dialogue)):
            notes: Any = (dialogue.model_extra or {})["selfplay"]
            found[notes["mode"], notes["seed"], notes["context"]] = dialogue
        return found

    def run(self, rank: int = 0, processes: int = 1) -> None:
        """Play this process's share of what is missing."""
        models = {"generator": identity(self.generator), "progression": identity(self.progression)}
        settings = models | asdict(self.sampling) | {"utterances": self.utterances, "int8": self.int8}
        claim(self.folder / "selfplay.json", settings, self._journals(), "Choose another --output.")
        with open_journal(self.folder / f"dialogues-{rank}.jsonl") as journal:
            done = self.played()
            missing = [key for key in list(self.keys())[rank::processes] if key not in done]
            if not missing:
                return
            generator, scorer = (
                Generator(self.generator, self.sampling, self.int8),
                load_scorer(self.progression, self.int8),
            )
            contexts = {fingerprint(context): context for context in self.contexts}
            for mode in self.modes:
                planner, keys = RolloutPlanner(generator, scorer, mode), [key for key in missing if key[0] == str(mode)]
                jobs = (play(planner, contexts[context].messages, self.utterances, seed) for _, seed, context in keys)
                results = generator.decoder.run_together(jobs, planner.dialogues_at_once)
                bar = progress_bar(
                    results, 0, desc=str(mode), total=len(keys), unit="dialogue", disable=rank > 0 or not keys
                )
                for index, played in bar:
                    _, seed, context = keys[index]
                    notes = {"mode": str(mode), "seed": seed, "context": context, "tokens": played.tokens}
                    name = f"{contexts[context].id}/{mode}/{seed}"
                    fields = {"id": name, "messages": played.messages, "participants": [context], "selfplay": notes}
                    journal.add(as_line(Dialogue.model_validate(fields)))

    def wait(self) -> dict[Key, Dialogue]:
        """Every dialogue of the experiment, once the other processes have played theirs."""
        while not (found := self.played()).keys() >= set(self.keys()):
            time.sleep(2)
        return {key: found[key] for key in self.keys()}
