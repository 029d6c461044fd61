"""Choosing and opening the back end that a model's name calls for.

`KINDS` is the one place that tells back ends apart. A new one is a file in `backends/` and a line in that table.
"""

import gc
import pkgutil
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from headway.agents.backends.base import Backend, BackendOptions
from headway.core.errors import HeadwayError
from headway.datamodules.tasks import SUPPORT, Task, load_task
from headway.models.loading.location import identity, locate, read_info, require_family
from headway.models.loading.trained_task import trained_task


@dataclass(frozen=True)
class BackendKind:
    """One way to ask a chat model. Each function here is given the model's name as the user typed it.

    Attributes:
        backend: The `Backend` subclass, as "module:Class" within `backends/`. It is imported when a model is first
            opened, so that nobody waits for a library that they do not use.
        takes: Says whether a name is of this kind. It may raise `HeadwayError` for one that is malformed.
        arguments: Gives the class's arguments before the options. The default is the name alone.
        identity: Gives what a job stores of the model. A job resumes only while this stays the same.
        short_name: Gives the name without anything that may change between runs, for use in file names.
        local: Whether the names are runs, folders and Hub ids, whose files can be read.
    """

    backend: str
    takes: Callable[[str], bool]
    arguments: Callable[[str], Sequence[str]] = lambda model: [model]
    identity: Callable[[str], str] = str
    short_name: Callable[[str], str] = str
    local: bool = False

    def open(self, model: str, options: BackendOptions) -> Backend:
        """Import the back end's class, and make one for this model."""
        backend_class = pkgutil.resolve_name(f"headway.agents.backends.{self.backend}")
        return backend_class(*self.arguments(model), options)


def _is_endpoint(model: str) -> bool:
    """Say whether a name has the form NAME@URL, and refuse one that is a faulty attempt at it."""
    if model.startswith(("http://", "https://")):
        raise HeadwayError("Name the endpoint's model too: NAME@http://host:port/v1.")
    found = re.fullmatch(r".+?@(?P<address>https?://.+)", model)
    if found and re.search("[@?#]", found["address"]):
        raise HeadwayError("An endpoint's address takes no password or query. Put the key in HEADWAY_API_KEY.")
    return found is not None


def _name_and_address(model: str) -> tuple[str, str]:
    name, _, address = model.rpartition("@")  # The name may hold an @ too, but the address may not.
    return name, address


def _served_name(model: str) -> str:
    name, _ = _name_and_address(model)
    return name


_ENDPOINT = BackendKind(
    "endpoint:Endpoint",
    takes=_is_endpoint,
    arguments=_name_and_address,
    identity=lambda model: f"{_served_name(model)} at an endpoint",  # The address is left out, as a server may move.
    short_name=_served_name,
)
_LOCAL = BackendKind(
    "local:LocalModel",
    takes=lambda model: True,
    arguments=lambda model: [locate(model)],
    identity=identity,
    local=True,
)

# The first kind that takes a name gets it. The local kind takes every name, so it stays last.
KINDS = [
    _ENDPOINT,
    _LOCAL,
]


def kind_of(model: str) -> BackendKind:
    """Return the kind of back end that a model's name calls for."""
    return next(kind for kind in KINDS if kind.takes(model))


def backend_identity(model: str) -> str:
    """Return what a job's results depend on, of this model."""
    return kind_of(model).identity(model)


def short_name(model: str) -> str:
    """Return the model's name without any address, so that files named after it are found again if a server moves."""
    return kind_of(model).short_name(model)


def training_info(model: str) -> dict[str, Any]:
    """Return Headway's notes on how a model was trained. They are empty if it did not, or if the model is not local."""
    return read_info(locate(model)) if kind_of(model).local else {}


def tuned_task(model: str | None) -> Task | None:
    """Return the task that Headway tuned a chat model for, if it tuned it."""
    return trained_task(model) if model and kind_of(model).local else None


def task_for(model: str | None, name: str | None = None, region: str | None = None) -> Task:
    """Return the task with which to ask a chat model.

    It is the one that is named, or else the one that the model was tuned for, or else the support task.
    """
    tuned = None if name else tuned_task(model)
    return tuned.in_region(region) if tuned else load_task(name or SUPPORT, region)


class Backends:
    """Opens each model once, when it is first asked for, and closes them all at the end of an `async with`.

    Example:
        async with Backends(BackendOptions()) as backends:
            text = await backends["HuggingFaceTB/SmolLM2-360M-Instruct"].text(prompt)
    """

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self._open: dict[str, Backend] = {}
        self._token_counts: list[Counter[str]] = []  # These outlive their back ends, so that closed models count too.
        self._expected: list[str] = []
        self._checked: set[str] = set()

    def __getitem__(self, model: str) -> Backend:
        if model not in self._open:
            backend = kind_of(model).open(model, self.options)
            served = self.options.tuned_planner
            if served and not kind_of(model).local:
                backend.follow_training(locate(served), require_family(served, "planner"))
            self._open[model] = backend
            self._token_counts.append(backend.tokens)
        return self._open[model]

    def expect(self, *models: str | None) -> None:
        """Name all the models that the rest of a long job will ask, for `check_endpoints`. Any None is passed over."""
        self._expected = [model for model in models if model and not kind_of(model).local]

    async def check_endpoints(self) -> None:
        """Try each expected endpoint once, so that a wrong key, name or address fails before any work is done.

        Call this only when there is work to do. A finished job then needs no server.
        """
        for model in self._expected:
            if model in self._checked:
                continue
            try:
                await self[model].check()
            except HeadwayError as error:
                raise HeadwayError(f"{short_name(model)} was tried before the work began: {error}") from None
            self._checked.add(model)

    @property
    def tokens(self) -> dict[str, int]:
        """The "prompt" and "completion" tokens that all the models have used so far."""
        return {
            "prompt": sum(count["prompt"] for count in self._token_counts),
            "completion": sum(count["completion"] for count in self._token_counts),
        }

    async def keep_only(self, *models: str) -> None:
        """Close every other model, to give its memory back."""
        for model in self._open.keys() - set(models):
            await self._open.pop(model).close()
        gc.collect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.keep_only()


async def try_endpoints(options: BackendOptions, *models: str | None) -> None:
    """Try those of the models that are endpoints, for a job that will not open them until long after it has begun."""
    async with Backends(options) as backends:
        backends.expect(*models)
        await backends.check_endpoints()
