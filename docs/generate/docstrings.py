"""Signatures and docstrings as Markdown. They are read from the source, so nothing heavy is imported."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from docs.generate.markup import Undescribed, block, code

ROOT = Path(__file__).parents[2]
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_LINE_LENGTH = 88
_LISTS_OF_NAMES = ("Args", "Attributes")


def find(path: str) -> Definition:
    """Return the class or function at a dotted path under `headway`, following the module's own imports."""
    module, _, name = path.rpartition(".")
    location = ROOT.joinpath(*module.split(".")[1:])
    file = location / "__init__.py" if location.is_dir() else location.with_suffix(".py")
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, Definition) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            return find(f"{node.module}.{name}")
    raise LookupError(f"{path} does not exist.")


def methods(definition: Definition) -> dict[str, Function]:
    """Return a class's methods and properties by name."""
    return {node.name: node for node in definition.body if isinstance(node, Function)}


def fields(definition: Definition) -> dict[str, ast.AnnAssign]:
    """Return the public attributes that a class declares for its instances, by name."""
    annotated = {ast.unparse(node.target): node for node in definition.body if isinstance(node, ast.AnnAssign)}
    return {
        name: node
        for name, node in annotated.items()
        if not name.startswith("_") and not ast.unparse(node.annotation).startswith("ClassVar")
    }


def signature(definition: Definition, name: str) -> str:
    """Write how a function or a class is called, as a block. A class without an `__init__` shows its fields."""
    function = methods(definition).get("__init__") if isinstance(definition, ast.ClassDef) else definition
    if function is None:
        lines = "".join(f"\n    {_field(node)}" for node in fields(definition).values())
        return block(f"class {name}:{lines}" if lines else f"class {name}", "py")
    returns = f" -> {_annotation(function.returns)}" if function is definition else ""
    if "property" in map(ast.unparse, function.decorator_list):
        return block(f"{name}: {_annotation(function.returns)}", "py")
    start = f"await {name}" if isinstance(function, ast.AsyncFunctionDef) else name
    parameters = [parameter for parameter in _parameters(function.args) if parameter not in ("self", "cls")]
    text = f"{start}({', '.join(parameters)}){returns}"
    if len(text) > _LINE_LENGTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        text = f"{start}(\n{lines}){returns}"
    return block(text, "py")


def docstring(definition: Definition, name: str) -> Iterator[str]:
    """Yield the paragraphs of a docstring in Google's style. Its lists of arguments or attributes become lists."""
    text = ast.get_docstring(definition)
    if not text:
        raise Undescribed(f"`{name}` has no docstring.")
    for paragraph in text.split("\n\n"):
        heading = re.match(r"(\w+):\n", paragraph)
        if not heading:
            yield block(textwrap.dedent(paragraph), "py") if paragraph.startswith("    ") else paragraph
            continue
        body = textwrap.dedent(paragraph[heading.end() :])
        if heading[1] in _LISTS_OF_NAMES:
            entries = (entry.partition(": ") for entry in re.sub(r"\n +", " ", body).splitlines())
            yield "\n".join(f"- {code(key)}: {meaning}" for key, _, meaning in entries)
        elif heading[1] == "Example":
            yield block(body, "py")
        else:
            yield f"**{heading[1]}:** {' '.join(body.split())}"


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    yield from map(_parameter, positional, defaults)
    if arguments.vararg:
        yield f"*{_parameter(arguments.vararg)}"
    elif arguments.kwonlyargs:
        yield "*"
    yield from map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{_parameter(arguments.kwarg)}"


def _parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
    text = f"{argument.arg}: {_annotation(argument.annotation)}" if argument.annotation else argument.arg
    return f"{text} = {ast.unparse(default)}" if default else text


def _field(node: ast.AnnAssign) -> str:
    """Write a field with its default. Of a call such as `Field(…)`, only the default that it is given is shown."""
    default = node.value
    if isinstance(default, ast.Call) and ast.unparse(default.func).lower() == "field":
        default = next(iter(default.args), None)
    return _parameter(ast.arg(ast.unparse(node.target), node.annotation), default)


def _annotation(node: ast.expr) -> str:
    """Write a type, without its validators and without the quotes that postpone its evaluation."""
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Annotated":
        node = node.slice.elts[0]
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
