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
from headway.models.loading.location import locate, locate_start, read_info
from headway.models.loading.pretrained import adapter_base
from headway.models.loading.trained_task import TASK_FILES
from headway.models.settings import FrozenSettings
from headway.train.config.settings import AnyRecipe
from headway.train.publish.asking import GENERATION_CONFIG
from headway.train.publish.base_files import PROCESSOR_FILES, TOKENIZER_FILES
from headway.train.publish.chat_template import TEMPLATE_FILE
from headway.train.publish.export import check_exportable, export
from headway.train.publish.gguf import GGUF_FILE, GgufConverter
from headway.train.publish.ollama import MODELFILE
from headway.train.publish.personal_details import exposure_of, personal_details_of, refuse_exposed

log = logging.getLogger(__name__)
# This matches the config and the weights, sharded or not, of a whole model and of an adapter.
_WEIGHTS_OR_CONFIG = re.compile(r"(adapter_)?(config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)")
# An export may have these too. One that an earlier push left would be taken for the new model's.
_OTHER_FILES = (*TOKENIZER_FILES, *PROCESSOR_FILES, *TASK_FILES, TEMPLATE_FILE, GENERATION_CONFIG, GGUF_FILE, MODELFILE)


def push(
    model: str | Path,
    repo: str,
    merge: bool = False,
    public: bool = False,
    allow_personal_details: bool = False,
    include_system_prompt: bool = False,
    gguf: GgufConverter | None = None,
) -> str:
    """Upload a model in one commit, so that an interrupted push changes nothing.

    Args:
        model: A finished run, a model folder or a Hub id.
        repo: The repository, which is created if need be. A name without an owner goes under the user's account.
        merge: Whether to fold an adapter into its base model first.
        public: Whether the repository may be public.
        allow_personal_details: Whether to push a model that may have learned personal details.
        include_system_prompt: Whether the user's own system prompt and task go with the model.
        gguf: What adds a GGUF file, for which an adapter is merged.

    Returns:
        The repository's full id.
    """
    location = locate(model)
    base = adapter_base(location)
    info = read_info(location)
    merge = merge or gguf is not None
    check_exportable(model, info, merge and base is not None, gguf)
    if not allow_personal_details:
        # Another tool's adapter has no notes, but its base may be a model that Headway trained.
        refuse_exposed(exposure_of(read_info(base) if base and not info else info))
    encoders = info.get("fitted", {}).get("encoders", {})
    names_model = info.get("personal_details", {}).get("names_model")
    _require_reachable_encoders([*encoders.values(), names_model])
    if not merge:
        _require_reachable_base(base)
    with _hub_client(repo) as api:
        repo = _open_repository(api, repo, public)
    with TemporaryDirectory(dir=cache_folder("uploads")) as scratch:
        folder = Path(scratch, "model")
        export(model, folder, merge, repo, include_system_prompt, gguf)
        with _hub_client(repo) as api:
            _commit_folder(api, repo, folder)
    log.info("Pushed to %s.", repo)
    return repo


def check_recipe(recipe: AnyRecipe) -> None:
    """Fail before training, not after it, if the recipe's push would be refused. This creates the repository."""
    assert recipe.hub.repo is not None
    details = personal_details_of(recipe)
    if not recipe.hub.allow_personal_details:
        refuse_exposed(details["exposure"])
    _require_reachable_encoders([details["names_model"]])
    if isinstance(recipe.model, FrozenSettings):
        _require_reachable_encoders(recipe.model.model_dump().values())
    elif recipe.model.lora and not recipe.hub.merge:
        start = locate(recipe.model.pretrained)
        _require_reachable_base(adapter_base(start) or start)
    with _hub_client(recipe.hub.repo) as api:
        _open_repository(api, recipe.hub.repo, recipe.hub.public)


@contextmanager
def _hub_client(repo: str) -> Iterator[HfApi]:
    """Yield a client that has a token, and word any failure in the block as a failed push to `repo`."""
    if not get_token():
        raise HeadwayError(f"Pushing to {repo} needs a token that may write: run `hf auth login`, or set HF_TOKEN.")
    try:
        yield HfApi()
    except HeadwayError:
        raise
    except Exception as error:  # The errors of the Hub's client, its HTTP library and Xet share no narrower class.
        raise HeadwayError(f"Cannot push to {repo}: {str(error).strip()}\nIt is safe to repeat the command.") from None


def _open_repository(api: HfApi, repo: str, public: bool) -> str:
    """Create the repository if need be, check that the model may go there, and return its full id."""
    account = api.whoami()
    role = account.get("auth", {}).get("accessToken", {}).get("role")
    if role == "read":
        raise HeadwayError(f"The Hub token of {account['name']} may only read, so it cannot push to {repo}.")
    if "/" not in repo:
        repo = f"{account['name']}/{repo}"
    api.create_repo(repo, private=not public, exist_ok=True)
    api.auth_check(repo, write=True)
    if not public and not api.model_info(repo).private:
        raise HeadwayError(
            f"{repo} exists and is public. To publish there, add --public (in a recipe, --hub.public true)."
        )
    return repo


def _commit_folder(api: HfApi, repo: str, folder: Path) -> None:
    """Upload the folder's files, and delete those of an earlier push that they do not replace.

    Loaders prefer an adapter to whole weights, so an earlier adapter would otherwise hide a merged model.
    """
    files = sorted(folder.iterdir())
    earlier = {name for name in api.list_repo_files(repo) if _WEIGHTS_OR_CONFIG.fullmatch(name) or name in _OTHER_FILES}
    stale = earlier - {file.name for file in files}
    deletions = [CommitOperationDelete(name) for name in sorted(stale)]
    additions = [CommitOperationAdd(file.name, file) for file in files]
    api.create_commit(repo, [*deletions, *additions], commit_message="Upload a Headway model")


def _require_reachable_base(base: str | None) -> None:
    if base and Path(base).is_absolute():
        raise HeadwayError(
            "The adapter's base is a local folder, which no one else could load. "
            "Push merged weights with --merge (in a recipe, --hub.merge true)."
        )


def _require_reachable_encoders(encoders: Iterable[str | None]) -> None:
    locations = (locate_start(name) for name in encoders if name)
    if any(location and Path(location).is_absolute() for location in locations):
        raise HeadwayError("The model reads with an encoder in a local folder. Push that first, and fit on its Hub id.")
