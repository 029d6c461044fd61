"""An export's chat template, which makes any program ask the model as Headway does."""

from pathlib import Path

from transformers import PreTrainedTokenizerFast

from headway.core.files import read_json, write_json
from headway.datamodules.schema import Message
from headway.datamodules.text.chat_format import ANSWER, QUESTION, THINKING_OPTION, ChatFormat, apply_template
from headway.datamodules.text.prompts import SILENCE
from headway.datamodules.text.rendering import SPEAKER_TOKENS, Renderer, SpeakerRenderer
from headway.datamodules.text.template_additions import text_literal, with_additions

TEMPLATE_FILE = "chat_template.jinja"
# This is one template, or several by name, as when a model has another for tool use.
Templates = str | dict[str, str]

_TAKE_SYSTEM_MESSAGE = """\
{%- if messages and messages[0]['role'] in ['system', 'developer'] %}
    {%- set headway_system = messages[:1] %}
    {%- set messages = messages[1:] %}
{%- endif %}"""
_AS_SYSTEM_MESSAGE = "{%- set messages = headway_system + messages %}"
_IN_FIRST_MESSAGE = """\
{%- if headway_system %}
    {%- set headway_text = headway_system[0]['content'] + '\\n\\n' + messages[0]['content'] %}
    {%- set messages = [{'role': 'user', 'content': headway_text}] + messages[1:] %}
{%- endif %}"""


def chat_model_template(
    tokenizer: PreTrainedTokenizerFast, chat_format: ChatFormat, system_prompt: str | None
) -> Templates:
    """Return the model's own template, with what Headway does around it when it asks the model.

    Args:
        tokenizer: The model's tokenizer, with the bare template.
        chat_format: How the model was trained to be asked.
        system_prompt: What a chat without a system message is given, or None to leave that to the bare template.
    """
    default = "[]"
    if system_prompt:
        default = _one_message("system", Renderer(tokenizer, 0).defuse(system_prompt))
    before = [
        f"{{%- set headway_system = {default} %}}",
        _TAKE_SYSTEM_MESSAGE,
        "{%- if not messages or messages[0]['role'] == 'assistant' %}",
        f"    {{%- set messages = {_one_message('user', SILENCE)} + messages %}}",
        "{%- endif %}",
        _AS_SYSTEM_MESSAGE if chat_format.system_role else _IN_FIRST_MESSAGE,
        *_thinking_statements(tokenizer, chat_format),
    ]
    statements = "\n".join(before)
    after = _answer_opening_statement(tokenizer, chat_format)
    bare = tokenizer.chat_template
    if isinstance(bare, dict):
        return {name: with_additions(template, statements, after) for name, template in bare.items()}
    return with_additions(bare, statements, after)


def _one_message(role: str, content: str) -> str:
    return f"[{{'role': '{role}', 'content': {text_literal(content)}}}]"


def _thinking_statements(tokenizer: PreTrainedTokenizerFast, chat_format: ChatFormat) -> list[str]:
    """Let a model think by default if it was trained to. Any other never does, though some servers ask for it."""
    if chat_format.thinks:
        return [f"{{%- if {THINKING_OPTION} is not defined %}}{{%- set {THINKING_OPTION} = true %}}{{%- endif %}}"]
    if THINKING_OPTION in str(tokenizer.chat_template):
        return [f"{{%- set {THINKING_OPTION} = false %}}"]
    return []


def _answer_opening_statement(tokenizer: PreTrainedTokenizerFast, chat_format: ChatFormat) -> str:
    if not chat_format.answer_opening:
        return ""
    conditions = ["add_generation_prompt"]
    if chat_format.thinks:
        conditions.append(f"not {THINKING_OPTION}")
    asking = apply_template(tokenizer, [QUESTION], generate=True)
    if apply_template(tokenizer, [QUESTION, ANSWER], generate=False).startswith(asking):
        # Among tools, the model learned to write the opening itself, since a call may begin in another way.
        conditions.append("not tools")
    return f"{{%- if {' and '.join(conditions)} %}}{{{{- {text_literal(chat_format.answer_opening)} }}}}{{%- endif %}}"


def generator_template(tokenizer: PreTrainedTokenizerFast, reads_briefs: bool) -> str:
    """Return a template that lays turns out as `SpeakerRenderer` does.

    The assistant speaks next, unless the template is given `speaker="user"`. If the generator `reads_briefs`, an
    opening system message is that side's brief.
    """
    tokens = ", ".join(f"'{role}': {text_literal(token)}" for role, token in SPEAKER_TOKENS.items())
    space = "' ' + " if _spaces_each_text(tokenizer) else ""
    brief = f"""\
{{%- if messages and messages[0]['role'] == 'system' %}}
    {{{{- next_token + {space}messages[0]['content'] + next_token }}}}
{{%- endif %}}
"""
    statements = f"""\
{{%- set speaker_tokens = {{{tokens}}} %}}
{{%- set next_token = speaker_tokens[speaker if speaker is defined else 'assistant'] %}}
{brief if reads_briefs else ""}\
{{%- for message in messages %}}
    {{%- if message['role'] in speaker_tokens and message['content'] %}}
        {{{{- speaker_tokens[message['role']] + {space}message['content'] + {text_literal(tokenizer.eos_token)} }}}}
    {{%- endif %}}
{{%- endfor %}}
{{%- if add_generation_prompt %}}{{{{- next_token }}}}{{%- endif %}}"""
    return with_additions("", statements)


def _spaces_each_text(tokenizer: PreTrainedTokenizerFast) -> bool:
    """Say whether the tokenizer puts a space before a turn that it is given alone, but not after a speaker token."""
    trained = SpeakerRenderer(tokenizer, 64).prompt([Message(role="user", content="Hello")], "assistant")
    written = f"{SPEAKER_TOKENS['user']}Hello{tokenizer.eos_token}{SPEAKER_TOKENS['assistant']}"
    return tokenizer.encode(written, add_special_tokens=False) != trained


def write_template(folder: Path, templates: Templates) -> None:
    """Make these the folder's only templates. Programs differ on which they prefer if a folder has two."""
    file = folder / "tokenizer_config.json"
    settings = read_json(file)
    (folder / TEMPLATE_FILE).unlink(missing_ok=True)
    if isinstance(templates, dict):
        named = [{"name": name, "template": template} for name, template in templates.items()]
        write_json(file, settings | {"chat_template": named})
        return
    (folder / TEMPLATE_FILE).write_bytes(templates.encode())
    if settings.pop("chat_template", None):
        write_json(file, settings)
