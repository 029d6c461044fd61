"""Fitting the blended model on whole dialogues, and calibrating it on their beginnings by cross-validation."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from headway.core.errors import HeadwayError
from headway.datamodules.batching.tree import Arrays
from headway.datamodules.corpus import Splits
from headway.datamodules.preparation.acceptability import targets
from headway.datamodules.preparation.outcome import Outcome
from headway.datamodules.schema import Dialogue, Role, said_by
from headway.models.encoders.ngrams import Tfidf, count_ngrams
from headway.models.forecast.block_ridge import Block, Ridges, block_ridges
from headway.models.forecast.calibration import Calibration, positions_of
from headway.models.forecast.familiarity import UsualTopics, topic_distances
from headway.models.forecast.folds import assign_folds, held_out_sample
from headway.models.loading.location import locate
from headway.models.scorers.base import History
from headway.models.scorers.blend import BlendNotes, BlendScorer, BlockModels
from headway.models.scorers.blend_features import BLOCKS, SPEAKERS, DenseFeatures, FrozenEncoders
from headway.models.scorers.curve_metrics import correlation, curve_scores
from headway.models.scorers.frozen import Fit
from headway.models.settings import BlendEncoders, BlendSettings

_EARLY_ENDINGS = 0.1  # The share of dialogues that are too short for their last value to be taken as it is.


def _final_dense_blocks(
    histories: Sequence[History], encodings: Sequence[np.ndarray], dense_features: DenseFeatures, speaker: Role
) -> dict[str, Block]:
    """Return, by name, the speaker's blocks at the end of each dialogue."""
    blocks: dict[str, Block] = {}
    for index, (history, history_encodings) in enumerate(zip(histories, encodings, strict=True)):
        features, _ = dense_features.blocks(history, history_encodings, speaker)
        for kind, rows in features.items():
            if kind not in blocks:
                blocks[kind] = np.zeros((len(histories), rows.shape[1]), np.float32)
            blocks[kind][index] = rows[-1]
    # This block is wide, and is zero wherever a dialogue has no number of that size.
    blocks["numbers_in_context"] = sparse.csr_matrix(blocks["numbers_in_context"])
    return {f"{speaker}_{kind}": block for kind, block in blocks.items()}


def _training_blocks(
    histories: Sequence[History], encodings: Sequence[np.ndarray], settings: BlendSettings, seed: int
) -> tuple[list[Block], Arrays]:
    """Return each of `BLOCKS` at the end of each dialogue, and the arrays of the random layer and the vocabularies."""
    centre = np.mean([history_encodings[:, :-1].mean(0) for history_encodings in encodings], axis=0)
    dense_features = DenseFeatures.draw(centre, settings.features, settings.decay, seed)
    arrays = {"centre": centre, "directions": dense_features.directions}
    blocks: dict[str, Block] = {}
    for speaker in SPEAKERS:
        counts = [count_ngrams(said_by(speaker, history)) for history in histories]
        tfidf = Tfidf.fit(counts)
        arrays[f"{speaker}_buckets"] = tfidf.buckets
        arrays[f"{speaker}_idf"] = tfidf.idf
        blocks[f"{speaker}_words"] = tfidf.rows(counts)
        blocks |= _final_dense_blocks(histories, encodings, dense_features, speaker)
    return [blocks[name] for name in BLOCKS], arrays


def _weights_of(ridges: Sequence[Ridges], subset: int) -> Arrays:
    """Return the arrays of the model that was fitted on one subset. It has an output for each target."""
    arrays = {"offsets": np.column_stack([ridge.offsets[:, subset] for ridge in ridges])}
    for number, name in enumerate(BLOCKS):
        arrays[name] = np.column_stack([ridge.weights[number][:, subset] for ridge in ridges])
    return arrays


def _usual_topics(encodings: Sequence[np.ndarray], centre: np.ndarray) -> UsualTopics:
    return UsualTopics.fit([topic_distances(own[:, :-1], centre, positions_of([own]))[0] for own in encodings])


def _fit_scorer(
    encoders: FrozenEncoders, settings: BlendSettings, dialogues: Sequence[Dialogue], outcome: Outcome | None, seed: int
) -> tuple[BlendScorer, dict[int, np.ndarray]]:
    """Fit the model to predict acceptability, and the outcome if one is given, from the features at a dialogue's end.

    Returns:
        The model, and by index each dialogue's [messages] evidence from a model that was fitted on the other folds.
    """
    acceptability = targets(dialogues)
    if np.ptp(acceptability) == 0:
        raise HeadwayError(f"All {len(acceptability)} training dialogues have the same acceptability.")
    all_targets = [acceptability]
    if outcome and (correlation(acceptability, outcome.values(dialogues)) or 0) < 1 - 1e-9:
        all_targets.append(outcome.values(dialogues))

    histories = [dialogue.messages for dialogue in dialogues]
    encodings = encoders(histories)
    blocks, arrays = _training_blocks(histories, encodings, settings, seed)
    folds = assign_folds(len(dialogues), seed)
    # Each fold is left out of the subset with its number. The last subset has every dialogue.
    subsets = folds[:, None] != np.arange(folds.max() + 2)
    ridges = block_ridges(blocks, all_targets, subsets, seed)

    fold_models = [BlockModels(BLOCKS, settings.decay, arrays | _weights_of(ridges, fold)) for fold in np.unique(folds)]
    held_out = {}  # Each is [messages, outputs].
    for index in held_out_sample(len(dialogues), seed):
        contributions, _ = fold_models[folds[index]].contributions(histories[index], encodings[index])
        held_out[index] = contributions.sum(1)

    mean = float(acceptability.mean())
    lowest = acceptability.min()
    highest = acceptability.max()
    deviations = [np.clip(outputs[:, :1], lowest - mean, highest - mean) for outputs in held_out.values()]
    calibration = Calibration.fit(deviations, acceptability[list(held_out)], mean, logistic=False)
    # From the length at which dialogues begin to end, a value says how acceptable it would be to end there.
    earliest_end = float(np.quantile([len(history) for history in histories], _EARLY_ENDINGS))
    notes = BlendNotes(
        blocks=list(BLOCKS),
        mean=mean,
        range=(lowest, highest),
        decay=settings.decay,
        calibration=calibration.until(earliest_end, intercept=mean, slopes=[1]),
        topics=_usual_topics([encodings[index] for index in held_out], arrays["centre"]),
        choice=dict(zip((*BLOCKS, "noise"), ridges[0].shares.round(3).tolist(), strict=True)),
    )
    scorer = BlendScorer(encoders, notes, arrays | _weights_of(ridges, subset=-1))
    return scorer, {index: outputs[:, -1] for index, outputs in held_out.items()}


def fit_blend(model: BlendEncoders, settings: BlendSettings, splits: Splits, outcome: Outcome, seed: int) -> Fit:
    """Fit on the training split and score that fit on the validation split, then fit again on both."""
    locations = {"embedding": locate(model.pretrained)}
    if model.sentiment:
        locations["sentiment"] = locate(model.sentiment)
    encoders = FrozenEncoders(locations, cache=True)

    validation = splits["validation"]
    validation_scores = {}
    if validation:
        first_fit, _ = _fit_scorer(encoders, settings, splits["train"], None, seed)
        curves = first_fit.curves([dialogue.messages for dialogue in validation])
        validation_scores = curve_scores(curves, targets(validation))

    scorer, evidence = _fit_scorer(encoders, settings, splits["train"] + validation, outcome, seed)
    notes = scorer.notes.model_dump(mode="json") | {"encoders": locations}
    return Fit(scorer, notes, scorer.models.arrays, validation_scores, evidence)
