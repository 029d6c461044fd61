"""What the speed benchmark runs on. Whatever its folder lacks is made there, once."""

import random
from dataclasses import dataclass
from pathlib import Path

from headway.agents.settings import DEFAULT_EMBEDDER
from headway.datamodules.corpus import Corpus, write_corpus
from headway.datamodules.reading.jsonl import write_dialogues
from headway.datamodules.schema import Dialogue, spoken_turns

from timing import headway

ANNOTATOR = "HuggingFaceTB/SmolLM2-360M-Instruct"
_BRIEFLY = [
    "--data.max_dialogues=16",
    "--trainer.max_epochs=1",
    "--trainer.limit_val_batches=0",
    "--trainer.limit_test_batches=0",
]


@dataclass
class Inputs:
    folder: Path
    data: Path
    cards: Path | None
    seed: int
    peer_tokens: int | None
    steps: bool
    chat_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    embedder: str = DEFAULT_EMBEDDER
    llama_cpp: Path | None = None
    toy: bool = False

    def _made(self, name, *command):
        path = self.folder / name
        if not any((path / last).exists() for last in ("manifest.json", "summary.json")):
            headway(*command, path)
        return path

    def _trained(self, family):
        """Speed does not depend on how well a model has learned."""
        return self._made(
            family, "train", f"{family}/small", f"--data.path={self.corpus('p4g')}", *_BRIEFLY, "--output"
        )

    def generator(self):
        return self._trained("generator")

    def progression(self):
        return self._trained("progression")

    def corpus(self, name):
        source = self.folder / f"{name}-source"
        if name not in ("annotated", "pairs"):
            return self.data / name
        if not (self.folder / name).exists():
            if name == "pairs":
                models = [f"--generator={self.generator()}", f"--progression={self.progression()}"]
                play = ["--split=train", "--modes=best-of-4", "--decoding=sample", "--limit=30", f"--output={source}"]
                headway("selfplay", f"--data={self.corpus('p4g')}", *models, *play)
            elif self.cards is None:
                raise SystemExit("The annotated dialogues are simulated: give --cards.")
            else:
                models = [f"--agent={ANNOTATOR}", f"--user={ANNOTATOR}", "--max-new-tokens=80"]
                headway("simulate", *models, f"--cards={self.cards}", "--limit=6", f"--out={source}/made.jsonl")
        return self._made(name, "prepare", "dialogues", f"--source={source}", "--out")

    def drawn(self, name, count):
        """A corpus that has only so many training dialogues."""
        folder = self.folder / f"{name}-{count}-{self.seed}"
        if not folder.exists():
            drawn = random.Random(f"{self.seed} {count}").sample(Corpus(self.corpus(name)).read()["train"], count)
            write_corpus(folder, {"train": drawn, "validation": [], "test": []}, {})
        return folder

    def opening(self, name, turns):
        """A file with a test dialogue's first turns, up to one of the user's."""
        spoken = [spoken_turns(dialogue.messages) for dialogue in Corpus(self.corpus(name)).read()["test"]]
        fitting = [
            said[:turns] for said in spoken if len(said) >= turns and (turns == 1 or said[turns - 1].role == "user")
        ]
        chosen = [{"role": turn.role, "content": turn.content} for turn in random.Random(self.seed).choice(fitting)]
        write_dialogues(file := self.folder / f"{name}-opening-{turns}.jsonl", [Dialogue(messages=chosen)])
        return file
