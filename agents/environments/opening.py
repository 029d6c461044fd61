"""Opening an environment from its name. Each kind's module is imported only when it is needed."""

import pkgutil

from headway.agents.backend import Backends, backend_identity
from headway.agents.environments.base import Environment
from headway.agents.settings import DEAL, EnvironmentSettings
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus

_SETTINGS_OF_EVERY_KIND = ("path", "user", "turns", "temperature")


def _class_name(settings: EnvironmentSettings) -> str:
    path = settings.location
    if settings.path == DEAL and Corpus(path).manifest.get("corpus") != DEAL:
        raise HeadwayError(f"{path} is not the corpus that `headway prepare deal --out {path}` writes.")
    if path.is_dir():
        return "deal:DealEnvironment" if Corpus(path).manifest.get("corpus") == DEAL else "corpus:CorpusEnvironment"
    if not path.is_file():
        raise HeadwayError(
            f"There is no {settings.path}. An environment is `{DEAL}`, a prepared corpus's folder, a file of role "
            "cards or a Python file."
        )
    return "python_file:FileEnvironment" if path.suffix.lower() == ".py" else "cards:CardsEnvironment"


def checked_kind(settings: EnvironmentSettings) -> type[Environment]:
    """Return the class of the environment that the settings name, after checking them. No model is loaded."""
    kind: type[Environment] = pkgutil.resolve_name(f"{__package__}.{_class_name(settings)}")
    for name in settings.model_dump(exclude_none=True):
        if name not in (*_SETTINGS_OF_EVERY_KIND, *kind.own_settings):
            raise HeadwayError(f"{settings.flag(name)} is not for {kind.kind} as the environment.")
    if settings.user:
        backend_identity(settings.user)  # A wrong name fails here, before anything is loaded.
    return kind


def open_environment(settings: EnvironmentSettings, backends: Backends, default_user: str | None = None) -> Environment:
    """Open the environment that the settings name, and refuse a setting that it would ignore.

    Args:
        settings: Its name and options.
        backends: Opens its chat models. The caller closes them.
        default_user: The model that plays the user if the settings name none, such as the generator that training
            starts from. Role cards have a default of their own, and a file with `respond` needs none.

    Example:
        with open_environment(EnvironmentSettings(path="deal"), backends, default_user=run) as environment:
            starts = [Start(scenario) for scenario in environment.scenarios("validation")]
            played = asyncio.run(environment.play(environment.speaker(run), starts))
    """
    return checked_kind(settings)(settings, backends, default_user)
