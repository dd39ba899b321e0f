"""The options and the printing that commands share."""

import json
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from everlog.admin import AdminMemory
from everlog.core.escaping import escape_controls
from everlog.core.records import Privacy, as_json

AsJson = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]
Flag = Annotated[bool, Parameter(negative=())]
Repeatable = Annotated[tuple[str, ...], Parameter(negative=())]
StoreOption = Annotated[
    str | None, Parameter(help="A folder or a postgresql:// URL. The default is $EVERLOG_STORE, then ~/.everlog.")
]
SpaceOption = Annotated[str | None, Parameter(help="A tenant inside the store.")]
AgentAudience = Annotated[
    Privacy, Parameter(help="Show the model only the records at this privacy level or a more open one.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    store: StoreOption = None
    space: SpaceOption = None
    audience: Privacy = "local"
    """See only the records at this privacy level or a more open one."""

    def open(self) -> AdminMemory:
        return AdminMemory(self.store, self.space, audience=self.audience)


DEFAULT_STORE = StoreOptions()


def say(text: str = "") -> None:
    """Print text that may hold stored words, which must not steer the terminal."""
    print(escape_controls(text))


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=as_json))
