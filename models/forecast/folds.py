"""Cross-validation, by which a model is calibrated on dialogues that it was not fitted on."""

import numpy as np

MAX_FOLDS = 5
MAX_HELD_OUT = 2000  # Calibration has only a few dozen coefficients, so more dialogues would add time and little else.


def assign_folds(count: int, seed: int) -> np.ndarray:
    """Return [count]: each dialogue's fold. The same count and seed always give the same folds."""
    return np.random.default_rng(seed).permutation(count) % MAX_FOLDS


def held_out_sample(count: int, seed: int) -> list[int]:
    """Return the indices of the dialogues to calibrate on, which are all of them up to `MAX_HELD_OUT`."""
    return sorted(np.random.default_rng([seed, 1]).permutation(count)[:MAX_HELD_OUT].tolist())
