"""Publishing a model on the Hugging Face Hub."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from headway.core.errors import HeadwayError
from headway.core.files import cache_folder
from headway.models.loading.location import locate, read_info
from headway.models.loading.pretrained import adapter_base
from headway.models.settings import FrozenSettings
from headway.train.config.settings import AnyRecipe
from headway.train.publish.export import export

log = logging.getLogger(__name__)
# An earlier push of the other kind would otherwise stay, and loaders prefer an adapter to whole weights.
_STALE = re.compile(r"(adapter_)?(config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)")


@contextmanager
def _reaching(repo: str) -> Iterator[HfApi]:
    if not get_token():
        raise HeadwayError(f"Pushing to {repo} needs a token that may write: run `hf auth login`, or set HF_TOKEN.")
    try:
        yield HfApi()
    except HeadwayError:
        raise
    except Exception as error:  # the Hub's client, its HTTP library and Xet share no narrower class
        raise HeadwayError(f"Cannot push to {repo}: {str(error).strip()}\nIt is safe to repeat the command.") from None


def _open_repository(api: HfApi, repo: str, public: bool) -> str:
    """Create the repository if need be, and return its full id."""
    account = api.whoami()
    if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise HeadwayError(f"The Hub token of {account['name']} may only read, so it cannot push to {repo}.")
    repo = repo if "/" in repo else f"{account['name']}/{repo}"
    api.create_repo(repo, private=not public, exist_ok=True)
    api.auth_check(repo, write=True)
    if not public and not api.model_info(repo).private:
        raise HeadwayError(
            f"{repo} exists and is public. To publish there, add --public (in a recipe, --hub.public true)."
        )
    return repo


def _require_reachable_base(base: str | None) -> None:
    if base and Path(base).is_absolute():
        raise HeadwayError(
            "The adapter's base is a local folder, which no one else could load. "
            "Push merged weights with --merge (in a recipe, --hub.merge true)."
        )


def _require_reachable_encoders(encoders: Iterable[str | None]) -> None:
    if any(name and Path(locate(name)).is_absolute() for name in encoders):
        raise HeadwayError("The model reads with an encoder in a local folder. Push that first, and fit on its Hub id.")


def check_recipe(recipe: AnyRecipe) -> None:
    """Fail before training, not after it, if the push would be refused."""
    assert recipe.hub.repo is not None
    if isinstance(recipe.model, FrozenSettings):
        _require_reachable_encoders(recipe.model.model_dump().values())
    elif recipe.model.lora and not recipe.hub.merge:
        _require_reachable_base(locate(recipe.model.pretrained))
    with _reaching(recipe.hub.repo) as api:
        _open_repository(api, recipe.hub.repo, recipe.hub.public)


def push(model: str | Path, repo: str, merge: bool = False, public: bool = False) -> str:
    """Upload the model in one commit, so that an interrupted push changes nothing. Return the repository's id."""
    base = adapter_base(locate(model))
    _require_reachable_encoders(read_info(locate(model)).get("fitted", {}).get("encoders", {}).values())
    _require_reachable_base(None if merge else base)
    with _reaching(repo) as api:
        repo = _open_repository(api, repo, public)
    with TemporaryDirectory(dir=cache_folder("uploads")) as scratch:
        folder = Path(scratch, "model")
        export(model, folder, merge, name=repo)
        with _reaching(repo) as api:
            stale = set(filter(_STALE.fullmatch, api.list_repo_files(repo))) - {file.name for file in folder.iterdir()}
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationDelete(name) for name in sorted(stale)),
                *(CommitOperationAdd(file.name, file) for file in sorted(folder.iterdir())),
            ]
            api.create_commit(repo, operations, commit_message="Upload a Headway model")
    log.info("Pushed to %s.", repo)
    return repo
