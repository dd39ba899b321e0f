"""everlog.toml. Every setting is optional; docs/settings.md describes them."""

from dataclasses import field, fields, is_dataclass
from typing import Any, get_args

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.core.records import Document


class SearchSettings(Frozen, kw_only=True):
    embedder: str = "Xenova/all-MiniLM-L6-v2"
    """A hub model, a folder, `openai:MODEL`, or `none`."""
    embedder_url: str | None = None
    """The base URL of an OpenAI-compatible endpoint."""
    recency: float = 0.05
    """The weight of recency. The default only decides between near-equal hits."""
    half_life_days: float = 30
    diversity: float = 0
    """MMR: 0 only removes near-duplicates, and 1 puts novelty before relevance."""


class RecallSettings(Frozen, kw_only=True):
    enabled: bool = True
    budget: int = 400
    """Tokens for each user message, and never more than a twentieth of the window."""


class NotesSettings(Frozen, kw_only=True):
    budget: int = 2_000
    """Tokens of notes that a session begins with."""
    half_life_days: float = 90
    """How long an inferred note lasts unused. A stated one has twice that, and so has a lesson. 0 is for ever."""
    file_kilobytes: int = 64
    """The cap on MEMORY.md, and on each project's file. 0 is none."""
    journal_days: int = 30
    """The age at which a week of the journal is rolled into a digest. 0 is never."""
    session_days: int = 0
    """How long after its last message a session leaves default search. 0 is never."""
    consolidate_hours: float = 24
    """How often consolidation runs by itself. 0 leaves it to `everlog consolidate`."""
    agent_keeps_status: bool = False
    """Whether an agent may write NOW.md and HEARTBEAT.md."""


class ModelSettings(Frozen, kw_only=True):
    name: str | None = None
    """`provider:name`. `Memory(model=)` takes its place."""
    url: str | None = None
    """The provider's base URL, if it is not the usual one."""
    local: bool = False
    """The model that is named here runs on this machine, and so may read local sessions."""
    daily_tokens: int = 2_000_000
    """Input and output together, for each space. 0 is no cap."""
    input_tokens: int = 12_000
    """The most stored text in one call."""
    output_tokens: int = 8_000
    """The most that one answer may take, reasoning included."""
    timeout_seconds: float = 120
    distil: bool = True
    """Whether the model may propose notes."""
    life_tokens: int = 3_000
    """The cap on the account of earlier sessions that opens a new one. 0 keeps no account."""
    idle_seconds: float = 600
    """A session that gets no message for this long is read by the model, as one that has ended is."""


class Settings(Frozen, kw_only=True):
    search: SearchSettings = field(default_factory=SearchSettings)
    recall: RecallSettings = field(default_factory=RecallSettings)
    notes: NotesSettings = field(default_factory=NotesSettings)
    model: ModelSettings = field(default_factory=ModelSettings)


def read_settings(document: Document | None) -> Settings:
    if document is None:
        return Settings()
    import tomllib

    try:
        table = tomllib.loads(document.text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EverlogError(
            f"{document.path} is not valid TOML: {error}. Correct it; a Windows path needs single quotes."
        ) from None
    settings: Settings = _section(Settings, table, "")
    return settings


def _section(kind: Any, table: dict[str, Any], prefix: str) -> Any:
    types = {each.name: each.type for each in fields(kind)}
    for key in table.keys() - types.keys():
        raise EverlogError(f"everlog.toml has an unknown setting `{prefix}{key}`. {_suggestion(prefix + key)}")
    return kind(**{key: _value(types[key], value, prefix + key) for key, value in table.items()})


def _value(kind: Any, value: object, name: str) -> object:
    if is_dataclass(kind):
        if isinstance(value, dict):
            return _section(kind, value, f"{name}.")
        raise EverlogError(f"In everlog.toml, `{name}` is a section. Write [{name}] with its settings below it.")
    kind = (get_args(kind) or (kind,))[0]
    is_right_type = type(value) is kind or (kind is float and type(value) is int)
    if is_right_type and (not isinstance(value, int | float) or 0 <= value < float("inf")):
        return value
    expected = {str: "text in quotes", bool: "true or false", int: "a whole number, 0 or more"}
    raise EverlogError(
        f"In everlog.toml, `{name}` is {value!r}. It must be {expected.get(kind, 'a number, 0 or more')}."
    )


def _suggestion(name: str) -> str:
    from difflib import SequenceMatcher

    def similarity(known: str) -> float:
        return max(SequenceMatcher(None, name.lower(), part).ratio() for part in (known, known.rpartition(".")[2]))

    sections = {each.name: each.type for each in fields(Settings)}
    names = [f"{section}.{each.name}" for section, kind in sections.items() for each in fields(kind)]  # type: ignore[arg-type]
    return f"Did you mean `{max([*sections, *names], key=similarity)}`?"
