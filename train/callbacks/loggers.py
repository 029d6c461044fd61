"""Making the Lightning loggers that a recipe names."""

import inspect
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from headway.core.errors import HeadwayError
from headway.train.config.settings import LoggerSettings

if TYPE_CHECKING:
    from lightning_fabric.loggers import Logger


def make_logger(settings: LoggerSettings, run: Path) -> "Logger":
    """Make a logger. One that writes files does so in the run's folder, unless it is told otherwise."""
    from lightning_fabric.loggers import Logger

    path = settings.class_path
    # Lightning is published under two names, and other projects' configs mostly have the other one.
    qualified = path.replace("lightning.pytorch.", "pytorch_lightning.", 1) if "." in path else None
    try:
        logger_class = pkgutil.resolve_name(qualified or f"pytorch_lightning.loggers.{path}")
    except (ImportError, AttributeError, ValueError) as error:
        raise HeadwayError(f"trainer.logger: cannot import {path} ({error}). Try TensorBoardLogger.") from None
    if not (isinstance(logger_class, type) and issubclass(logger_class, Logger)):
        raise HeadwayError(f"trainer.logger: {path} is not a Lightning logger.")
    arguments = dict(settings.init_args)
    if "save_dir" in inspect.signature(logger_class).parameters:
        arguments.setdefault("save_dir", str(run))
    try:
        return logger_class(**arguments)
    except (ImportError, TypeError, ValueError) as error:
        raise HeadwayError(f"trainer.logger: {path}: {error}") from None
