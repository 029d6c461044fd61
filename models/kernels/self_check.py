"""Checking a fast path against the plain one at its first use, so that a kernel that is wrong here is never used."""

import logging
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

log = logging.getLogger(__name__)

# Two right kernels in half precision differ by a few percent after many layers. A wrong one differs by its whole size.
_HALF_TOLERANCE = 0.1
_FULL_TOLERANCE = 2e-3
_verdicts: dict[Hashable, bool] = {}


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Return the precision in which a product with this tensor would be computed now."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def require_close(found: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    """Raise an ArithmeticError unless two results that were computed in `dtype` differ by rounding alone."""
    tolerance = _FULL_TOLERANCE if dtype == torch.float32 else _HALF_TOLERANCE
    difference = torch.dist(found.float(), expected.float()).item()
    size = expected.float().norm().item()
    if not difference <= tolerance * size:  # Written this way, NaN fails too.
        raise ArithmeticError(f"its result is off by {difference:.3g}, where the plain one has size {size:.3g}")


def step_aside(fast_path: str, cause: Exception) -> None:
    """Tell the user that a fast path will not be used, and why."""
    reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    log.warning("Not using %s: %s. The results stay right, but come more slowly.", fast_path, reason)


def passes(fast_path: str, check: Callable[[], object]) -> bool:
    """Run a check, which raises if the fast path differs or cannot run, and say whether it passed."""
    try:
        check()
    except Exception as error:  # Compilers and kernels share no narrower class.
        step_aside(fast_path, error)
        return False
    return True


def passes_once(fast_path: str, case: Hashable, check: Callable[[], object]) -> bool:
    """Like `passes`, but the verdict on each case, such as a precision and a size, holds for the whole process."""
    if (fast_path, case) not in _verdicts:
        _verdicts[fast_path, case] = passes(fast_path, check)
    return _verdicts[fast_path, case]
