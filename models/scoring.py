"""Loading a progression model of any family.

Each family's module is imported only when a model of that family is loaded, so a command can check its arguments
before it waits for PyTorch and scikit-learn.
"""

from collections.abc import Callable
from pathlib import Path

from headway.models.loading.location import locate, require_family
from headway.models.masking import input_masker
from headway.models.scorers.base import Scorer


def _load_regressor(model: str | Path, int8: bool, cache: bool) -> Scorer:
    from headway.models.scorers.regressor import Regressor

    return Regressor.load(model, int8, cache)


def _load_clusters(model: str | Path, int8: bool, cache: bool) -> Scorer:
    from headway.models.scorers.clusters import ClusterScorer

    return ClusterScorer.load(model, int8, cache)


def _load_blend(model: str | Path, int8: bool, cache: bool) -> Scorer:
    from headway.models.scorers.blend import BlendScorer

    return BlendScorer.load(model, int8, cache)


def _load_points(model: str | Path, int8: bool, cache: bool) -> Scorer:
    from headway.models.negotiation.points import PointsScorer

    return PointsScorer.load(model)


# "progression" comes first, because the error for a model of the wrong family names only the first.
_LOADERS: dict[str, Callable[[str | Path, bool, bool], Scorer]] = {
    "progression": _load_regressor,
    "clusters": _load_clusters,
    "blend": _load_blend,
    "points": _load_points,
}
SCORER_FAMILIES = tuple(_LOADERS)


def require_scorer(model: str | Path) -> str:
    """Check that the model is a progression model, without loading its weights, and return its family."""
    return require_family(model, *SCORER_FAMILIES)["family"]


def load_scorer(model: str | Path, int8: bool = False, cache: bool = False) -> Scorer:
    """Load a trained progression model. If its training data was masked, it masks what it scores in the same way.

    Args:
        model: A finished run, an exported folder or a Hub id.
        int8: Whether to run the encoders in 8 bits, which is faster and approximate.
        cache: Whether frozen encoders keep their results on disk, as they do in training.
    """
    info = require_family(model, *SCORER_FAMILIES)

    from headway.models.forecast.forecaster import Forecaster

    scorer = _LOADERS[info["family"]](model, int8, cache)
    scorer.masker = input_masker(info)
    if "forecast" in info:
        scorer.forecaster = Forecaster.load(locate(model))
    return scorer
