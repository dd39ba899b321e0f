"""The bearer tokens of `everlog serve`. The store keeps their hashes, so every copy of the server accepts them."""

import hashlib
import json
import re
import secrets
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal, get_args

from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.records import Document
from everlog.core.refs import check_name
from everlog.core.times import now
from everlog.store import Store, report

Audience = Literal["private", "shared"]
"""Never `local`: what is local does not leave the machine."""

_FOLDER = "tokens"
_ID = "[0-9a-f]{12}"
_TOKEN = re.compile(f"evl_({_ID})_[0-9a-f]{{64}}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """What the bearer of a token may do."""

    id: str
    """The public part of the token."""
    name: str | None
    space: str | None
    audience: Audience
    may_write: bool
    created: datetime
    is_app: bool = False
    """It speaks for an application: it may add messages, write stated notes, export and erase."""

    @property
    def opens_any_space(self) -> bool:
        return self.is_app and self.space is None


def create(
    records: Store,
    *,
    space: str | None,
    audience: Audience,
    may_write: bool,
    name: str | None = None,
    is_app: bool = False,
) -> tuple[str, Grant]:
    """A new token, which cannot be shown again, and what it grants."""
    if audience not in get_args(Audience):
        raise EverlogError(f"A token cannot have the audience {audience!r}. Use private or shared.")
    grant = Grant(
        id=secrets.token_hex(6),
        name=None if name is None else check_name(name, "token's name"),
        space=None if space is None else check_name(space, "space"),
        audience=audience,
        may_write=may_write or is_app,
        created=now(),
        is_app=is_app,
    )
    token = f"evl_{grant.id}_{secrets.token_hex(32)}"
    fields = asdict(grant) | {"sha256": _hash(token)}
    if not is_app:
        del fields["is_app"]  # A server of an earlier version refuses a token with a field that it does not know.
    data = json.dumps(fields, default=datetime.isoformat)
    records.write(_path(grant.id), data.encode(), expected=None)
    return token, grant


def verify(records: Store, token: str) -> Grant | None:
    """The store is read at each call, so that a revocation takes effect at once."""
    parts = _TOKEN.fullmatch(token)
    found = _read(records, records.document(_path(parts[1]))) if parts else None
    return found[0] if found and secrets.compare_digest(found[1], _hash(token).encode()) else None


def grants(records: Store) -> list[Grant]:
    found = (_read(records, records.document(path)) for path in records.documents(_FOLDER))
    return sorted((grant for grant, _ in filter(None, found)), key=lambda grant: grant.created)


def revoke(records: Store, id_or_token: str) -> str:
    """Return the token's id."""
    id = parts[1] if (parts := _TOKEN.fullmatch(id_or_token)) else id_or_token
    document = records.document(_path(id)) if re.fullmatch(_ID, id) else None
    if document is None:
        raise NotFoundError("There is no such token. `everlog token list` shows their ids.")
    records.write(document.path, None, expected=document.data)
    return id


def _path(id: str) -> str:
    return f"{_FOLDER}/{id}.json"


def _hash(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def _read(records: Store, document: Document | None) -> tuple[Grant, bytes] | None:
    """A field that this version does not know may be a restriction, so it refuses the token."""
    if document is None:
        return None
    try:
        fields = json.loads(document.data)
        digest = fields.pop("sha256").encode()
        grant = Grant(**fields | {"created": datetime.fromisoformat(fields["created"])})
        if (
            grant.audience in get_args(Audience)
            and isinstance(grant.may_write, bool)
            and isinstance(grant.is_app, bool)
        ):
            return grant, digest
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    report(records, f"{document.path} in {records.location} is damaged, so that token is refused. Revoke it.")
    return None
