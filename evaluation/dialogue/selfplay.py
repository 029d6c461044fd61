"""Playing the self-play experiment of the progression paper's section 4.3, in shares that resume.

A context is the opening of a real dialogue. A generator continues each context once for every seed and every mode of
lookahead, and speaks for both sides.
"""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypedDict

from filelock import FileLock

from headway.agents.environments.loop import Played, Scenario, Seed, Start, play_many
from headway.agents.environments.speakers import GeneratorSpeaker, PlanningSpeaker
from headway.agents.generator import Generator
from headway.agents.rollouts import RolloutPlanner
from headway.agents.settings import Lookahead, Rules
from headway.core.errors import HeadwayError
from headway.core.files import read_json, read_versioned, write_json
from headway.core.journal import Journal, open_journal, read_journal
from headway.core.progress_bars import progress_bar
from headway.core.wording import changes, indented
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import as_line, parse_dialogue
from headway.datamodules.schema import Briefs, Dialogue, Message, Side, fingerprint, said_by, spoken_turns, text_seed
from headway.models.loading.for_inference import load_trained
from headway.models.loading.heads import CAUSAL_LM
from headway.models.loading.location import identity
from headway.models.scorers.regressor import IntentClassifier
from headway.models.scoring import load_scorer
from headway.models.settings import Sampling

FORMAT_VERSION = 1  # This is the version of the file that records the decodings.
INTENT_THRESHOLD = 0.5  # Above this probability, the intent classifier says that the user has agreed.
_POLL_SECONDS = 2


class PlayKey(NamedTuple):
    """Names one dialogue of an experiment. `context` is the context's fingerprint."""

    mode: str
    seed: int
    context: str


class PlayNotes(TypedDict):
    """What a stored dialogue holds under `selfplay`: its key, and the tokens generated for the assistant's replies."""

    mode: str
    seed: int
    context: str
    tokens: int


def notes_of(dialogue: Dialogue) -> PlayNotes:
    """Return the notes with which a played dialogue was stored."""
    return (dialogue.model_extra or {})["selfplay"]


def choose_contexts(
    corpus: Corpus, split: str, length: int, intent: IntentClassifier | None
) -> tuple[list[Dialogue], dict[str, int]]:
    """Return the split's openings in which the user has not yet agreed, and the count after each filter.

    Args:
        corpus: A prepared corpus.
        split: The split whose dialogues are opened.
        length: The number of utterances in an opening.
        intent: Tells whether the user has agreed, for a corpus that has no rule of its own for that.
    """
    dialogues = corpus.read()[split]
    openings = _distinct_openings(dialogues, length)
    counts = {"in the split": len(dialogues), f"with {length} utterances": len(openings)}

    pledged = _early_pledges(openings, corpus, intent)
    if pledged is not None:
        openings = [opening for opening, has_pledge in zip(openings, pledged, strict=True) if not has_pledge]
        counts["without an early pledge"] = len(openings)

    if not openings:
        raise HeadwayError(f"{corpus.file(split)} gives no context: {counts_text(counts)}. Try a lower --context.")
    return openings, counts


def counts_text(counts: dict[str, int]) -> str:
    """Word the counts of `choose_contexts`, as in "9 in the split, 7 with 10 utterances"."""
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _distinct_openings(dialogues: Sequence[Dialogue], length: int) -> list[Dialogue]:
    """Return the first `length` utterances of each dialogue that has so many, without their annotations."""
    by_fingerprint = {}
    for dialogue in dialogues:
        utterances = spoken_turns(dialogue.messages)
        if len(utterances) >= length:
            messages = [Message(role=turn.role, content=turn.content) for turn in utterances[:length]]
            opening = Dialogue(id=dialogue.id, briefs=dialogue.briefs, messages=messages)
            by_fingerprint[fingerprint(opening)] = opening
    return list(by_fingerprint.values())


def _early_pledges(openings: Sequence[Dialogue], corpus: Corpus, intent: IntentClassifier | None) -> list[bool] | None:
    """Tell for each opening whether the user has agreed in it. Return None if nothing can tell."""
    name = corpus.manifest.get("corpus")
    is_pledge = source_named(name).pledges if name in published() else None
    if is_pledge:
        user_messages = [said_by("user", opening.messages) for opening in openings]
        return [any(is_pledge(message.content) for message in messages) for messages in user_messages]
    if intent:
        probabilities = intent.probabilities([opening.messages for opening in openings])
        return [probability > INTENT_THRESHOLD for probability in probabilities]
    return None


@dataclass
class Experiment:
    """The dialogues to play, and the folder that keeps those that have been played.

    Modes, seeds and contexts may be added to a folder later. The other settings must stay as they were.

    Attributes:
        folder: Holds the settings, and one journal of dialogues for each process.
        contexts: The openings to continue.
        modes: The ways of looking ahead that are compared, each with how the generator decodes in it.
        seeds: How often each mode plays each context.
        generator: The model that speaks for both sides.
        progression: The model that ranks the assistant's candidates.
        utterances: How many utterances are generated after each context, unless the generator ends the dialogue.
        int8: Whether both models run in int8.
    """

    folder: Path
    contexts: Sequence[Dialogue]
    modes: Mapping[Lookahead, Sampling]
    seeds: int
    generator: str
    progression: str
    utterances: int = 10
    int8: bool = False

    def planned(self) -> list[PlayKey]:
        """Return the key of every dialogue of the experiment, ordered by seed, then by mode, then by context."""
        fingerprints = [fingerprint(context) for context in self.contexts]
        combinations = product(range(self.seeds), self.modes, fingerprints)
        return [PlayKey(str(mode), seed, context) for seed, mode, context in combinations]

    def played(self) -> dict[PlayKey, Dialogue]:
        """Read every dialogue that any process has stored in the folder so far."""
        found = {}
        for path in self._journals():
            for dialogue in read_journal(path, parse_dialogue):
                notes = notes_of(dialogue)
                found[PlayKey(notes["mode"], notes["seed"], notes["context"])] = dialogue
        return found

    def run(self, rank: int = 0, processes: int = 1) -> None:
        """Play this process's share of the missing dialogues, and store each as it ends."""
        with self._open_journal(rank) as journal:
            done = self.played()
            self._record_decodings({key.mode for key in done})
            share = self.planned()[rank::processes]
            missing = [key for key in share if key not in done]
            if not missing:
                return
            model = load_trained(self.generator, "generator", CAUSAL_LM, "int8" if self.int8 else "auto")
            generators = {sampling: Generator(model, sampling) for sampling in set(self.modes.values())}
            scorer = load_scorer(self.progression, self.int8)
            for mode, sampling in self.modes.items():
                planner = RolloutPlanner(generators[sampling], scorer, mode)
                keys = [key for key in missing if key.mode == str(mode)]
                # A model from before forecasts plans as it always has, even past the last utterance.
                assistant = PlanningSpeaker(planner, heeds_limit=scorer.forecaster is not None)
                asyncio.run(self._play(assistant, keys, journal, show_progress=rank == 0))

    def wait(self) -> dict[PlayKey, Dialogue]:
        """Return every dialogue of the experiment, once the other processes have played theirs."""
        planned = self.planned()
        while True:
            found = self.played()
            if all(key in found for key in planned):
                return {key: found[key] for key in planned}
            time.sleep(_POLL_SECONDS)

    def _journals(self) -> list[Path]:
        return sorted(self.folder.glob("dialogues-*.jsonl"))

    def _open_journal(self, rank: int) -> AbstractContextManager[Journal]:
        """Open a process's journal, and refuse a folder that was played with other settings."""
        settings = {
            "generator": identity(self.generator),
            "progression": identity(self.progression),
            "utterances": self.utterances,
            "int8": self.int8,
        }
        path = self.folder / f"dialogues-{rank}.jsonl"
        return open_journal(path, self.folder / "selfplay.json", settings, "Choose another --output.", self._journals)

    def _record_decodings(self, played_modes: Collection[str]) -> None:
        """Record how each mode decodes, and refuse another way for a mode that has dialogues."""
        file = self.folder / "decodings.json"
        wanted = {str(mode): asdict(sampling) for mode, sampling in self.modes.items()}
        with FileLock(self.folder / ".decodings.lock"):
            recorded = read_versioned(file, FORMAT_VERSION)["modes"] if file.exists() else {}
            # Release 0.1.0 had one decoding for all the modes, which is among the folder's other settings.
            of_all_modes = read_json(self.folder / "selfplay.json")["settings"]
            for mode in sorted(wanted.keys() & played_modes):
                if changed := changes(recorded.get(mode, of_all_modes), wanted[mode]):
                    raise HeadwayError(
                        f"In {self.folder}, {mode} was played with another decoding:{indented(changed)}\n"
                        "Give the same --decoding and flags, or choose another --output."
                    )
            write_json(file, {"format_version": FORMAT_VERSION, "modes": recorded | wanted})

    async def _play(
        self, assistant: PlanningSpeaker, keys: Sequence[PlayKey], journal: Journal, show_progress: bool
    ) -> None:
        """Play the dialogues of one mode, several at once, and store each as it ends."""
        planner = assistant.planner
        contexts = {fingerprint(context): context for context in self.contexts}
        starts = (Start(scenario_of(contexts[key.context]), (key.seed,)) for key in keys)

        def seeding(start: Start, side: Side, messages: Sequence[Message]) -> Seed:
            """Stored experiments are resumed and extended, so they keep these seeds."""
            (seed,) = start.seed
            if side == "assistant":
                return planner.seed_by_text(messages, seed)
            # No rollout has these random numbers, so the planner cannot have seen what the user will really say.
            return seed, text_seed(start.scenario.messages), len(messages)

        async def store(index: int, played: Played) -> None:
            key = keys[index]
            journal.add(as_line(_stored_dialogue(key, contexts[key.context], played)))
            bar.update()

        hidden = not (show_progress and keys)
        mode = str(planner.lookahead)
        with progress_bar(delay=0, desc=mode, total=len(keys), unit="dialogue", disable=hidden) as bar:
            user = GeneratorSpeaker(planner.generator)
            await play_many(starts, assistant, user, Rules(self.utterances), store, seeding=seeding)


def scenario_of(context: Dialogue) -> Scenario:
    """Return the scenario that goes on from a context."""
    first: Side = "assistant" if context.messages[-1].role == "user" else "user"
    return Scenario(context.id, messages=context.messages, briefs=context.briefs or Briefs(), first=first)


def _stored_dialogue(key: PlayKey, context: Dialogue, played: Played) -> Dialogue:
    tokens = sum(turn.tokens for turn in played.turns if turn.side == "assistant")
    notes = PlayNotes(mode=key.mode, seed=key.seed, context=key.context, tokens=tokens)
    return Dialogue.model_validate(
        {
            "id": f"{context.id}/{key.mode}/{key.seed}",
            "briefs": context.briefs,
            "messages": played.messages,
            # A split by participant then keeps all the plays of one context together.
            "participants": [key.context],
            "selfplay": notes,
        }
    )
