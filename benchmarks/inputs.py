"""What the speed benchmark runs on. Whatever its folder lacks is made there, once."""

import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from headway.agents.settings import DEFAULT_EMBEDDER
from headway.datamodules.corpus import Corpus, write_corpus
from headway.datamodules.reading.jsonl import read_dialogues, write_dialogues
from headway.datamodules.schema import Dialogue, spoken_turns

from timing import headway, in_child

TOY_DIALOGUES = 2
# Speed does not depend on how well these models have learned, so they learn briefly.
_NO_EVALUATION = ["--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
_BRIEFLY = ["--data.max_dialogues=16", "--trainer.max_epochs=1", *_NO_EVALUATION]
_FEW_DIALOGUES = ["--data.max_dialogues=100", "--data.max_eval_dialogues=20", "--trainer.limit_test_batches=0"]


def _of_typical_length(dialogues):
    """Leave out the shortest and the longest quarter."""
    ordered = sorted(dialogues, key=lambda dialogue: sum(len(message.content) for message in dialogue.messages))
    quarter = len(ordered) // 4
    return ordered[quarter : len(ordered) - quarter]


@dataclass
class Inputs:
    """The models and the dialogues of all rows.

    Attributes:
        folder: Keeps what has been made. Only the dialogues that are drawn depend on the seed.
        data: Holds the prepared esconv, p4g and deal.
        cards: Role cards, from which the annotated dialogues are simulated.
        seed: Draws the dialogues.
        peer_tokens: On a large input with more tokens than this, the planner's peer is timed on a sample.
        steps: Whether to time the optimisations one by one too.
        llama_cpp: llama.cpp's source folder, built for this processor, if there are to be rows against it.
        other: A PYTHONPATH under which another Headway is found, whose start-up is compared.
        toy: Whether the models are tiny and random, so that the rows are only checked.
    """

    folder: Path
    data: Path
    cards: Path | None
    seed: int
    peer_tokens: int | None
    steps: bool
    chat_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    embedder: str = DEFAULT_EMBEDDER
    llama_cpp: Path | None = None
    other: str | None = None
    toy: bool = False

    def toys(self):
        """Return inputs for a rehearsal, which download nothing. llama.cpp's converter would refuse their tokenizer."""
        folder = self.folder / "toys"
        if not (folder / "dealer" / "summary.json").exists():
            in_child("inputs.make_toys", folder=folder)
        models = {"chat_model": f"{folder}/smollm2", "embedder": f"{folder}/roberta"}
        return replace(self, folder=folder, data=folder, **models, llama_cpp=None, toy=True)

    def _trained(self, name, recipe, corpus, *overrides):
        run = self.folder / name
        if not (run / "summary.json").exists():
            headway("train", recipe, f"--data.path={self.corpus(corpus)}", *overrides, f"--output={run}")
        return run

    def generator(self):
        return self._trained("generator", "generator/small", "p4g", *_BRIEFLY)

    def progression(self):
        return self._trained("progression", "progression/small", "p4g", *_BRIEFLY)

    def forecaster(self):
        return self._trained("forecaster", "progression/best", "p4g", *_FEW_DIALOGUES)

    def dealer(self):
        """Return the generator of Deal or No Deal. It is trained in full, so that its dialogues end as people's do."""
        return self._trained("dealer", "generator/deal", "deal")

    def start_of(self, family):
        """Return the model that a family trains from, or None if that is its recipe's own."""
        if family == "preference":
            return self.generator()
        if not self.toy:
            return None
        return {"planner": self.chat_model, "generator": self.folder / "gpt2"}.get(family, self.embedder)

    def corpus(self, name):
        return self.data / name

    def _annotated(self):
        """Return dialogues that hold all six steps of the agent's turns."""
        file = self.folder / "annotated.jsonl"
        if not file.exists():
            if self.cards is None:
                raise RuntimeError("The annotated dialogues are simulated: give --cards.")
            models = [f"--agent={self.chat_model}", f"--user={self.chat_model}", "--max-new-tokens=80"]
            headway("simulate", *models, f"--cards={self.cards}", "--limit=2", "--turns=2", f"--out={file}")
        return list(read_dialogues(file))

    def _pairs(self):
        """Return dialogues of self-play, whose replies each have a rejected one."""
        folder = self.folder / "pairs"
        if not folder.exists():
            models = [f"--generator={self.generator()}", f"--progression={self.progression()}"]
            play = ["--split=train", "--modes=best-of-2", "--decoding=sample", "--limit=4"]
            headway("selfplay", f"--data={self.corpus('p4g')}", *models, *play, f"--output={folder}")
        return [dialogue for file in sorted(folder.glob("*.jsonl")) for dialogue in read_dialogues(file)]

    def draw(self, name, count, typical=False):
        """Draw training dialogues. A row whose time grows with the square of their length asks for `typical` ones."""
        made = {"annotated": self._annotated, "pairs": self._pairs}
        dialogues = made[name]() if name in made else list(read_dialogues(Corpus(self.corpus(name)).file("train")))
        pool = _of_typical_length(dialogues) if typical else dialogues
        return random.Random(f"{self.seed} {count}").sample(pool, min(count, TOY_DIALOGUES) if self.toy else count)

    def drawn(self, name, count, typical=False):
        """Return a corpus that has only such a draw."""
        folder = self.folder / "drawn" / f"{name}-{count}-{self.seed}{'-typical' if typical else ''}"
        if not folder.exists():
            write_corpus(folder, {"train": self.draw(name, count, typical), "validation": [], "test": []}, {})
        return folder

    def opening(self, name, turns):
        """Return a file with a test dialogue's first turns, up to one of the user's."""
        spoken = [spoken_turns(dialogue.messages) for dialogue in Corpus(self.corpus(name)).read()["test"]]
        fitting = [
            said[:turns] for said in spoken if len(said) >= turns and (turns == 1 or said[turns - 1].role == "user")
        ]
        chosen = [{"role": turn.role, "content": turn.content} for turn in random.Random(self.seed).choice(fitting)]
        file = self.folder / f"{name}-opening-{turns}.jsonl"
        write_dialogues(file, [Dialogue(messages=chosen)])
        return file


def make_toys(_, folder):
    """Fill a folder with all that `Inputs` would make, from the tests' tiny models and the bundled sample."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from headway.apps import api
    from support.deal import write_scripted
    from support.tiny import TinyModels

    folder = Path(folder)
    tiny = TinyModels(folder)
    tiny("smollm2")
    for name in ("p4g", "esconv"):
        sample = api.prepare(None, folder / name, corpus="sample")
    dialogues = [dialogue for split in Corpus(sample.path).read().values() for dialogue in split]
    write_dialogues(folder / "annotated.jsonl", [dialogue for dialogue in dialogues if dialogue.id == "support-01"])

    briefly = {"data.max_dialogues": 8, "trainer.max_epochs": 1}
    short_context = briefly | {"data.context_tokens": 128}  # The rest of its 256 positions is for what it writes.
    api.train("generator/small", sample, folder / "generator", model=tiny("gpt2"), settings=short_context)
    api.train("progression/small", sample, folder / "progression", model=tiny("roberta"), settings=briefly)
    blend = {"model.sentiment": tiny.classifier("negative", "positive"), "blend.features": 64}
    api.train("progression/best", sample, folder / "forecaster", model=tiny("roberta"), settings=blend)

    pairs = dialogues[:TOY_DIALOGUES]
    for message in (message for dialogue in pairs for message in dialogue.messages if message.role == "assistant"):
        message.rejected = "I cannot help."
    write_dialogues(folder / "pairs" / "written.jsonl", pairs)

    deal = api.prepare(write_scripted(folder / "deal-files"), folder / "deal", corpus="deal")
    learning = {"data.max_dialogues": 240, "data.batch_size": 4, "optimizer.lr": 0.02}
    api.train("generator/deal", deal, folder / "dealer", model="scratch:1x32", settings=learning)
