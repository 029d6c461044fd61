"""A progression model's scores on a split, beside the training mean's and a TF-IDF ridge's."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

from headway.core.errors import HeadwayError
from headway.core.files import read_json
from headway.core.progress_bars import progress_bar
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, targets, with_acceptability
from headway.evaluation.progression.manual_metrics import agreement, manual_metrics
from headway.evaluation.progression.ratings import read_sheet
from headway.evaluation.statistics import correlation_interval, mean_interval, paired_p
from headway.models.loading.location import locate, read_info
from headway.models.scorers.curve_metrics import Curve, correlation, slope
from headway.models.scorers.ngrams import Tfidf, count_ngrams
from headway.models.scoring import History, Scorer, Trace, require_scorer

log = logging.getLogger(__name__)
EARLY_MESSAGE = 10
_GROUP = 16  # dialogues scored together


def traces_of(scorer: Scorer, histories: Sequence[History], ends_only: bool = False) -> list[Trace]:
    starts = progress_bar(range(0, len(histories), _GROUP), desc="scoring", unit_scale=_GROUP, unit="dialogue")
    return [trace for start in starts for trace in scorer.trace(histories[start : start + _GROUP], ends_only)]


class EvaluationSet:
    """One split of a corpus, and the raters' sheets for it."""

    def __init__(self, data: Path, split: str, outcome: str | None, sheets: Sequence[Path] = ()) -> None:
        self.corpus, self.split, self.outcome = Corpus(data), split, outcome
        self.splits = with_acceptability(self.corpus.read(), outcome)
        for name in ("train", split):
            if not self.splits[name]:
                raise HeadwayError(f"{self.corpus.file(name)}: no dialogue has {NEEDS_ACCEPTABILITY}.")
        self.dialogues = self.splits[split]
        self.histories, self.targets = [dialogue.messages for dialogue in self.dialogues], targets(self.dialogues)
        self.raters = [read_sheet(sheet, self.dialogues) for sheet in sheets]

    @classmethod
    def for_model(cls, model: str | Path, data: Path, split: str, sheets: Sequence[Path] = ()) -> "EvaluationSet":
        require_scorer(model)
        return cls(data, split, read_info(locate(model))["recipe"]["data"]["outcome"], sheets)

    def admit(self, model: str | Path) -> bool:
        """Check that the split is new to the model. Return whether it learned from the validation split too."""
        saw_validation = "fitted" in read_info(locate(model))
        if saw_validation and self.split == "validation":
            raise HeadwayError(
                f"{model} was fitted on the validation split too. Its summary has held-out scores on it."
            )
        run = Path(model, "run.json")
        if run.exists() and read_json(run)["data"]["train.jsonl"] != self.corpus.checksums()["train.jsonl"]:
            log.warning("%s was trained on another split. Dialogues that it saw there flatter these scores.", model)
        return saw_validation

    def errors(self, curves: Sequence[Curve]) -> np.ndarray:
        return np.abs([curve[-1] for curve in curves] - self.targets)

    def scores(self, curves: Sequence[Curve]) -> dict[str, Any]:
        errors, slopes = self.errors(curves), [slope(curve) for curve in curves]
        long = [index for index, curve in enumerate(curves) if len(curve) >= EARLY_MESSAGE]
        found = {
            "mae": float(errors.mean()),
            "mae_interval": mean_interval(errors),
            "mae_ratio": float(errors.mean() / chance) if (chance := self.errors(self.mean_curves).mean()) else None,
            "slope_r": correlation(slopes, self.targets),
            "slope_r_interval": correlation_interval(slopes, self.targets),
            "final_r": correlation([curve[-1] for curve in curves], self.targets),
            "message_10_r": correlation([curves[index][EARLY_MESSAGE - 1] for index in long], self.targets[long]),
        }
        return found | (manual_metrics(curves, self.raters) if self.raters else {})

    @cached_property
    def mean_curves(self) -> list[np.ndarray]:
        mean = targets(self.splits["train"]).mean()
        return [np.full(len(history), mean) for history in self.histories]

    def ridge_curves(self, with_validation: bool) -> list[np.ndarray]:
        """Speaker-tagged words and word pairs, with the penalty chosen by cross-validation."""
        training = self.splits["train"] + (self.splits["validation"] if with_validation else [])
        counts = [count_ngrams(dialogue.messages) for dialogue in training]
        tfidf = Tfidf.fit(counts)
        if len(training) < 2 or not len(tfidf.buckets):
            return self.mean_curves
        folds = KFold(min(5, len(training)), shuffle=True, random_state=0)
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3, 10]}, scoring="neg_mean_squared_error", cv=folds)
        ridge = search.fit(tfidf.rows(counts), targets(training)).best_estimator_
        return [tfidf.running(count_ngrams(h), ridge.coef_) + ridge.intercept_ for h in self.histories]

    def baselines(self, with_validation: bool) -> dict[str, list[np.ndarray]]:
        return {"training_mean": self.mean_curves, "tfidf_ridge": self.ridge_curves(with_validation)}

    def results(self, scorer: Scorer, curves: Sequence[Curve], with_validation: bool) -> dict[str, Any]:
        unscaled = [slope(scorer.unscaled(np.asarray(curve))) for curve in curves]
        baselines = {
            name: self.scores(theirs) | {"mae_p": paired_p(self.errors(curves), self.errors(theirs))}
            for name, theirs in self.baselines(with_validation).items()
        }
        return {
            "split": self.split,
            "dialogues": len(curves),
            **self.scores(curves),
            "unscaled_slope_r": correlation(unscaled, self.targets),
            **({"kappa": agreement(self.raters)} if self.raters else {}),
            "baselines": baselines,
        }
