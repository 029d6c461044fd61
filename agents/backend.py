"""Choosing and opening the back end that a model's name calls for."""

import gc
import re
from collections import Counter

from headway.agents.backends.base import Backend, BackendOptions
from headway.core.errors import HeadwayError
from headway.models.loading.location import identity, locate


def endpoint_of(model: str) -> tuple[str, str] | None:
    """The name and the address in NAME@URL."""
    if model.startswith(("http://", "https://")):
        raise HeadwayError("Name the endpoint's model too: NAME@http://host:port/v1.")
    if not (found := re.fullmatch(r"(.+?)@(https?://.+)", model)):
        return None
    if re.search("[@?#]", found[2]):
        raise HeadwayError("An endpoint's address takes no password or query. Put the key in HEADWAY_API_KEY.")
    return found[1], found[2]


def backend_identity(model: str) -> str:
    """What a job's results depend on. A server may move."""
    return f"{endpoint[0]} at an endpoint" if (endpoint := endpoint_of(model)) else identity(model)


class Backends:
    """Opens each model once, when it is first asked for."""

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self._open: dict[str, Backend] = {}
        self._counts: list[Counter[str]] = []

    def __getitem__(self, model: str) -> Backend:
        if model not in self._open:
            if endpoint := endpoint_of(model):
                from headway.agents.backends.endpoint import Endpoint

                self._open[model] = Endpoint(*endpoint, self.options)
            else:
                from headway.agents.backends.local import LocalModel

                self._open[model] = LocalModel(locate(model), self.options)
            self._counts.append(self._open[model].tokens)
        return self._open[model]

    @property
    def tokens(self) -> dict[str, int]:
        return {kind: sum(count[kind] for count in self._counts) for kind in ("prompt", "completion")}

    async def keep_only(self, *models: str) -> None:
        """Give the other models' memory back."""
        for model in self._open.keys() - set(models):
            await self._open.pop(model).close()
        gc.collect()

    async def __aenter__(self) -> "Backends":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.keep_only()
