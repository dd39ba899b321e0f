"""Lists all that a program can depend on, one fact a line.

python -m tests.release.surface > tests/release/surface.txt
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import everlog
from everlog import tools
from everlog.browse.outline import SessionOutline, TurnOutline
from everlog.cli import build
from everlog.condense.spend import Spend
from everlog.context.explain.replay import Replay
from everlog.context.explain.step import Explanation, LeftOut, Shown
from everlog.context.explain.timeline import Step
from everlog.core.records import Attachment
from everlog.core.settings import Settings
from everlog.integrations.hosts.doctor import Check
from everlog.integrations.hosts.hooks.failure_log import Failure
from everlog.integrations.importing.reading import FileReport
from everlog.notes.note import Change, Report
from everlog.search.searcher import IndexStatus
from everlog.server.tokens import Grant
from everlog.upkeep.archive.exporting import Export
from everlog.upkeep.erasing.erasure import Receipt
from everlog.upkeep.overview import Layer, Overview, SessionSummary

ADAPTERS = ("anthropic", "langchain", "openai_agents", "pydantic_ai")
RETURNED = (Attachment, Change, Receipt, Report, Spend)
PRINTED = (
    *(Explanation, Shown, LeftOut, Replay, Step),
    *(
        Overview,
        Layer,
        SessionSummary,
        SessionOutline,
        TurnOutline,
        Failure,
        IndexStatus,
        FileReport,
        Check,
        Export,
        Grant,
    ),
)
"""By `--json`, with their fields as keys."""


def surface():
    return sorted({*_library(), *commands(), *_tools(), *_routes(), *_settings()})


def _library():
    modules = [everlog, *(import_module(f"everlog.integrations.frameworks.{name}") for name in ADAPTERS)]
    for module in modules:
        for name in module.__all__:
            yield f"name {module.__name__}.{name}"
            yield from _members(getattr(module, name))
    for record in (*RETURNED, *PRINTED):
        yield from _members(record)


def _members(kind):
    if dataclasses.is_dataclass(kind) and not kind.__name__.startswith("Everlog"):
        yield from (f"field {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
        return
    for name, member in vars(kind).items():
        # A method that a framework's base class asks for is the framework's to change.
        is_own = not name.startswith("_") and not any(hasattr(base, name) for base in kind.__bases__)
        is_public = is_own or (name == "__init__" and kind not in (everlog.Session, everlog.AsyncSession))
        if is_public and inspect.isfunction(member):
            yield f"method {kind.__name__}.{name}"
            for at, given in enumerate(list(inspect.signature(member).parameters.values())[1:], 1):
                place = at if given.kind is given.POSITIONAL_OR_KEYWORD else given.kind.name.lower()
                default = (
                    "" if given.default is given.empty else f" = {getattr(given.default, '__name__', given.default)!r}"
                )
                yield f"argument {kind.__name__}.{name} {given.name} ({place}){default}"


def commands(app=None, path="everlog"):
    app = app or build()
    for name in (name for name in app if not name.startswith("-")):
        yield from commands(app[name], f"{path} {name}")
        if app[name].default_command:
            yield f"command {path} {name}"
            for given in app[name].assemble_argument_collection():
                if given.parse and not given.children:
                    is_positional = "POSITIONAL" in given.field_info.kind.name
                    shown = given.names[0].lstrip("-").upper() if is_positional else given.names[0]
                    yield f"flag {path} {name} {shown}" + " (required)" * bool(given.required)


def _tools():
    for tool in tools.TOOLS:
        yield f"tool {tool.name}"
        yield from (f"tool {tool.name} {alias} is {name}" for alias, name in tool.aliases.items())
        for name, schema in (tool.parameters | tool.unlisted).items():
            yield f"tool {tool.name} {name}: {schema['type']}" + " (required)" * (name in tool.required)
            yield from (f"tool {tool.name} {name} = {value}" for value in schema.get("enum", ()))


def _routes():
    from everlog.server.api import OPERATIONS
    from everlog.server.http import build_app
    from everlog.server.ui.app import ACTIONS, PAGES

    for each in OPERATIONS:
        yield from (f"route serve {each.method} {each.path} takes {name}" for name in each.types[0].model_fields)
        yield from [f"route serve {each.method} {each.path} gives {each.key}"] if each.key else []
    for route in build_app("unused", per_minute=1).routes:
        yield from (f"route serve {method} {route.path}" for method in route.methods)
    yield from (f"route ui GET {path}" for path in PAGES)
    yield from (f"route ui POST {path}" for path in ACTIONS)


def _settings():
    for section, values in dataclasses.asdict(Settings()).items():
        yield from (f"setting {section}.{name}" for name in values)
    for path in Path(everlog.__file__).parent.rglob("*.py"):
        yield from (f"variable {name}" for name in re.findall(r'"(EVERLOG_\w+)"', path.read_text("utf-8")))


if __name__ == "__main__":
    print("\n".join(surface()))
