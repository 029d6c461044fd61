"""Evaluating tuned language models, from their names to their results."""

import asyncio
import gc
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headway.agents.backend import Backends, backend_identity, short_name, try_endpoints
from headway.agents.backends.base import BackendOptions
from headway.agents.backends.models_thread import computing_here
from headway.core.errors import HeadwayError
from headway.core.wording import counted
from headway.datamodules.corpus import Corpus
from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Act, Dialogue, Plan
from headway.datamodules.settings import CorpusSettings
from headway.evaluation.language.judging import Choice, choose, count_choices
from headway.evaluation.language.kinds import ENCODER
from headway.evaluation.language.measuring import Measurement, measure
from headway.evaluation.language.presenting import Findings, SideBySide
from headway.evaluation.language.tuned_model import TunedModel
from headway.evaluation.language.turns import ChosenTurn, choose_turns
from headway.evaluation.language.verdict import pair_verdict, tuning_verdict
from headway.evaluation.overlap import warn_of_overlap
from headway.evaluation.reports.pages import check_page
from headway.evaluation.statistics import Difference, ratio_difference

log = logging.getLogger(__name__)
REPLIES = 20
JUDGED_REPLIES = 100  # With this many, a judge's 60 to 40 is on the edge of significance.


@dataclass(frozen=True, kw_only=True)
class LanguageOptions:
    """What language models are measured on, and by whom.

    Attributes:
        split: The split to measure on.
        limit: Only a fixed random sample of this many dialogues is used.
        replies: How many turns the models reply to, at most one a dialogue. The default is `REPLIES`, or
            `JUDGED_REPLIES` with a judge.
        judge: A chat model that chooses between replies. It is sent the dialogues of those turns.
        backends: How the models and the judge are run. Only the judge heeds the temperature.
    """

    split: str = "test"
    limit: int | None = None
    replies: int | None = None
    judge: str | None = None
    backends: BackendOptions = field(default_factory=lambda: BackendOptions(temperature=0))


@dataclass
class _Measured:
    """One model's dialogues, by their places in the split, and what its two sets of weights gave on them."""

    model: TunedModel
    dialogues: dict[int, Dialogue]
    tuned: Measurement
    untuned: Measurement


def evaluate_language_model(
    model: str | Path,
    data: str | Path,
    options: LanguageOptions | None = None,
    base: str | Path | None = None,
    report: Path | None = None,
) -> Findings:
    """Set a tuned language model against its untuned base. Both are asked the prompts that it was tuned on.

    Args:
        model: A finished run, an exported folder or a Hub id.
        data: The folder of a prepared corpus.
        options: The split, the sample and any judge.
        base: The untuned model, if it has moved, or if it is to be another with the same vocabulary.
        report: Where to write the HTML report, if one is wanted.

    Returns:
        The findings. Their `results` are the JSON of `headway evaluate`.
    """
    corpus = Corpus(data)
    return _find([TunedModel(model, corpus, base)], corpus, options or LanguageOptions(), report)


def compare_language_models(
    models: Sequence[str | Path], data: str | Path, options: LanguageOptions | None = None, report: Path | None = None
) -> Findings:
    """Set each of several tuned language models against its untuned base, and each but the first against the first.

    The arguments are those of `evaluate_language_model`.

    Returns:
        The findings. Their `comparison` is the JSON of `headway compare`.
    """
    corpus = Corpus(data)
    tuned_models = [TunedModel(model, corpus) for model in dict.fromkeys(map(str, models))]
    return _find(tuned_models, corpus, options or LanguageOptions(), report)


def _find(models: Sequence[TunedModel], corpus: Corpus, options: LanguageOptions, report: Path | None) -> Findings:
    if options.backends.precision == "int8":
        raise HeadwayError("A loss is measured with exact weights, so --precision is auto, fp32 or bf16 here.")
    if report:
        check_page(report)
    if options.judge:
        backend_identity(options.judge)  # A wrong name fails here, before any work.
        if options.replies == 0 or all(model.kind == ENCODER for model in models):
            raise HeadwayError("--judge chooses between replies, and there will be none.")
    with computing_here():
        findings = asyncio.run(_measure_and_judge(models, corpus, options))
    if report:
        findings.write_report(report)
    return findings


async def _measure_and_judge(models: Sequence[TunedModel], corpus: Corpus, options: LanguageOptions) -> Findings:
    """Measure one set of weights at a time, and load any local judge last, so that only one model is ever in memory."""
    await try_endpoints(options.backends, options.judge)
    split = dict(enumerate(read_dialogues(corpus.file(options.split))))
    sampling = CorpusSettings(path=str(corpus.folder), max_eval_dialogues=options.limit)
    sample = {number: split[number] for number in sorted(sampling.subset(options.split, list(split)))}
    dialogues = [_usable(model, sample, corpus, options.split) for model in models]
    turns = _turns_to_answer(models, dialogues, options)

    async with Backends(options.backends) as backends:

        async def judged(ours: Measurement, theirs: Measurement) -> list[Choice]:
            if not (options.judge and ours.replies and theirs.replies):
                return []
            return await choose(backends[options.judge], turns, ours.replies, theirs.replies)

        backends.expect(options.judge)
        await backends.check_endpoints()
        measured = [await _measure_both(*pair, turns, options) for pair in zip(models, dialogues, strict=True)]
        first, *others = measured
        against_base = [
            _against_base(one, corpus, turns, await judged(one.tuned, one.untuned), options) for one in measured
        ]
        against_first = [_against_first(one, first, await judged(one.tuned, first.tuned), options) for one in others]
    return Findings(str(corpus.folder), against_base, against_first, [SideBySide.of(turn) for turn in turns])


async def _measure_both(
    model: TunedModel, dialogues: dict[int, Dialogue], turns: Sequence[ChosenTurn], options: LanguageOptions
) -> _Measured:
    """Measure the base first, since it is the likelier of the two to be refused."""
    by_tuning = {}
    for tuned in (False, True):
        by_tuning[tuned] = await measure(model, tuned, list(dialogues.values()), turns, options.backends)
        if torch.cuda.is_available():
            gc.collect()  # A decoder's cache lies in reference cycles, and the next model needs its room.
    return _Measured(model, dialogues, tuned=by_tuning[True], untuned=by_tuning[False])


def _usable(model: TunedModel, sample: Mapping[int, Dialogue], corpus: Corpus, split: str) -> dict[int, Dialogue]:
    """Return the dialogues that the model's family learns from, as the model reads them."""
    as_read = dict(zip(sample, model.as_it_reads(sample.values()), strict=True))
    kept = set(map(id, model.data.usable({"train": [], split: list(as_read.values())})[split]))
    if not kept:
        raise HeadwayError(f"{corpus.file(split)}: no dialogue has {model.data.needs}.")
    if len(kept) < len(sample):
        log.info("%s: left out %s without %s.", split, counted(len(sample) - len(kept), "dialogue"), model.data.needs)
    warn_of_overlap(model.name, corpus, split)
    return {number: dialogue for number, dialogue in as_read.items() if id(dialogue) in kept}


def _turns_to_answer(
    models: Sequence[TunedModel], dialogues: Sequence[Mapping[int, Dialogue]], options: LanguageOptions
) -> list[ChosenTurn]:
    """Choose turns that every model that speaks can answer. If any model reads them masked, they all do."""
    speakers = [(model, own) for model, own in zip(models, dialogues, strict=True) if model.kind != ENCODER]
    if not speakers:
        return []
    shared = dict(speakers[0][1])
    for model, own in speakers[1:]:
        numbers = [number for number in shared if number in own]
        shared = dict(zip(numbers, model.as_it_reads(shared[number] for number in numbers), strict=True))
    usual_count = JUDGED_REPLIES if options.judge else REPLIES
    count = usual_count if options.replies is None else options.replies
    return choose_turns(shared, count, needs_plan=any(model.plans for model in models))


def _differences(ours: Measurement, theirs: Measurement) -> dict[str, Difference]:
    return {name: ratio_difference(totals, theirs.totals[name]) for name, totals in ours.totals.items()}


def _judge_figures(choices: Sequence[Choice], options: LanguageOptions) -> dict[str, Any] | None:
    return {"model": short_name(options.judge), **count_choices(choices)} if options.judge and choices else None


def _most_frequent_act(measured: _Measured, corpus: Corpus) -> dict[str, Any] | None:
    """Score always planning the act that the most training plans hold, and test the tuned model against that."""
    data = measured.model.data
    if not (isinstance(data, PlannerDataModule) and "act_f1" in measured.tuned.totals):
        return None
    data.dialogues["train"] = list(filter(data.has_example, read_dialogues(corpus.file("train"))))
    if not data.dialogues["train"]:
        return None
    act = data.most_frequent_act()
    guess = Plan(acts=[Act(act=act)])
    baseline = Measurement.of_plans([[(guess, actual) for _, actual in pairs] for pairs in measured.tuned.plans])
    difference = ratio_difference(measured.tuned.totals["act_f1"], baseline.totals["act_f1"])
    return {"act": act, **baseline.figures(), "tuned_difference": difference}


def _against_base(
    measured: _Measured,
    corpus: Corpus,
    turns: Sequence[ChosenTurn],
    choices: Sequence[Choice],
    options: LanguageOptions,
) -> dict[str, Any]:
    model = measured.model
    replies = [
        {"dialogue": turn.so_far.id, "corpus": turn.reply.content, "tuned": tuned, "untuned": untuned}
        for turn, tuned, untuned in zip(turns, measured.tuned.replies, measured.untuned.replies, strict=False)
    ]
    for reply, choice in zip(replies, choices, strict=False):
        reply["judge"] = choice
    results = {
        "model": model.name,
        "base": model.base,
        "family": model.info["family"],
        "split": options.split,
        "dialogues": len(measured.dialogues),
        "tokens": int(measured.tuned.totals["loss"].counts.sum()),
        "planned_turns": sum(map(len, measured.tuned.plans)),
        "tuned": measured.tuned.figures(),
        "untuned": measured.untuned.figures(),
        "differences": _differences(measured.tuned, measured.untuned),
        "most_frequent_act": _most_frequent_act(measured, corpus),
        "judge": _judge_figures(choices, options),
        "replies": replies,
    }
    return {"verdict": tuning_verdict(results), **results}


def _against_first(
    ours: _Measured, first: _Measured, choices: Sequence[Choice], options: LanguageOptions
) -> dict[str, Any]:
    """Compare two tuned models by the figures that they have on the very same material.

    Tokenizers differ, so losses are compared by the character, and only if both models predicted the same text.
    """
    differences = {}
    if ours.dialogues.keys() == first.dialogues.keys():
        own = ours.tuned.totals
        theirs = first.tuned.totals
        for name in ("bits_per_character", "act_f1", "margin"):
            if name not in own or name not in theirs:
                continue
            if name != "bits_per_character" or np.array_equal(own[name].counts, theirs[name].counts):
                differences[name] = ratio_difference(own[name], theirs[name])
    results = {
        "model": ours.model.name,
        "against": first.model.name,
        "differences": differences,
        "judge": _judge_figures(choices, options),
    }
    return {"verdict": pair_verdict(results), **results}
