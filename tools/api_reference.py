"""A Griffe extension that gives the API reference what help() shows.

Griffe reads source files, and so misses the options that `with_options` adds and the values of
named defaults. It also expects a heading above an example, and one name to an entry.
"""

import inspect
import pkgutil
import re
import textwrap
from pathlib import Path
from typing import Any

import griffe

PAGES = Path(__file__).parents[1] / "docs" / "api"

_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: griffe.ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: griffe.ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: griffe.ParameterKind.var_keyword,
}
_ENTRY = re.compile(r"^    (\w+(?:, \w+)*):", re.MULTILINE)
_ARGUMENTS = re.compile(r"^Args:\n(?:    .*\n?)+", re.MULTILINE)
_log = griffe.get_logger("mkdocs.plugins.api_reference")


class AsInHelp(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        text = "".join(page.read_text() for page in PAGES.glob("*.md"))
        listed = re.findall(r"^::: (\S+)", text, re.MULTILINE)
        for name in listed:
            read, live = _target(pkg[name.removeprefix("pylann.")]), pkgutil.resolve_name(name)
            links = _links(name, listed, read)
            _update(read, live, links)
            for key, member in read.members.items():
                if member.docstring and hasattr(live, key):
                    _update(_target(member), getattr(live, key), links)
            if read.is_class and "Args:" not in read.docstring.value:
                read.members.pop("__init__", None)  # Users do not make a result themselves.


def _target(read: griffe.Object | griffe.Alias) -> Any:
    return read.final_target if isinstance(read, griffe.Alias) else read


def _links(name: str, listed: list[str], read: Any) -> dict[str, str]:
    """The other public names, by what the docstrings of `name` may call them."""
    package = name.rpartition(".")[0] + "."
    links = {short: other for other in listed for short in (other, other.removeprefix(package))}
    return {short: to for short, to in links.items() if to != name and short not in read.members}


def _update(read: Any, live: Any, links: dict[str, str]) -> None:
    function = read.members.get("__init__") if read.is_class else read
    if function is not None and function.is_function:
        function.parameters = griffe.Parameters(*_parameters(live))
        links = {short: to for short, to in links.items() if short not in function.parameters}
    text = inspect.getdoc(live) if read.is_function else read.docstring.value
    _warn_of_unknown_arguments(read, text)
    read.docstring.value = _in_griffes_style(text, links)


def _parameters(live: Any) -> list[griffe.Parameter]:
    return [
        griffe.Parameter(
            p.name, kind=_KINDS[p.kind], default=None if p.default is p.empty else repr(p.default)
        )
        for p in inspect.signature(live).parameters.values()
        if not p.name.startswith("_")
    ]


def _warn_of_unknown_arguments(read: Any, text: str) -> None:
    for names in _ENTRY.findall("".join(_ARGUMENTS.findall(text))):
        for name in names.split(", "):
            if name not in read.parameters:
                _log.warning(f"{read.path} describes {name}, which is not one of its arguments")


def _in_griffes_style(text: str, links: dict[str, str]) -> str:
    prose, prompt, example = text.partition(">>>")
    # After a plain space Griffe would read a type, and Markdown would take 2**N for bold.
    prose = _ENTRY.sub(lambda entry: entry[0].replace(", ", ",\N{FOUR-PER-EM SPACE}"), prose)
    prose = re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", prose)
    prose = re.sub(r"`([^`]*)`", lambda code: _linked(code[1], links), prose)
    if not prompt or prose.rstrip().endswith("Examples:"):
        return prose + prompt + example
    return f"{prose.rstrip()}\n\nExamples:\n{textwrap.indent(prompt + example, '    ')}"


def _linked(code: str, links: dict[str, str]) -> str:
    return f"[`{code}`][{links[code]}]" if code in links else f"`{code}`"
