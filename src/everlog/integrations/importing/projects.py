"""Names the project that a folder belongs to.

A project is named after its repository's folder. Unrelated repositories can have one folder name, so
projects/NAME.json records which of them has used it: the first keeps NAME, and a later one gets NAME@OWNER.
Git's files are read directly, since a hook has no time to start git.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from everlog.core.errors import ConflictError, EverlogError
from everlog.core.records import Document
from everlog.core.refs import encode_name
from everlog.integrations.importing.parser import usable_name
from everlog.integrations.importing.transcripts import recognise
from everlog.log.session_log import latest_sessions
from everlog.store import Store

_WORKTREES = r"[\\/]\.(?:claude[\\/])?worktrees[\\/]"
_GIT_LINK = r"gitdir: (.+?)\s*\Z"
_REMOTE_URL = r'(?mi)^\s*\[remote "[^\n]*\][^\[]*?^\s*url\s*=\s*"?([^"\r\n]*[^"\s])'
_NETWORK_URL = r"(?:[\w+]+://(?:.*@)?([^/:]+)(?::\d*)?/|(?:[^/]*@)?([^/\\:]{2,}):(?!//))([^?#]*)"
"""The host and the path, without user, password, port or query. The second form is `git@host:path`."""
_LOCAL_CLONE_DEPTH = 3
_SESSIONS_CHECKED = 100


class _Repository(NamedTuple):
    name: str
    owner: str
    """What tells it from a namesake: the account in its remote's URL, or else the folder above it."""
    keys: frozenset[str]
    """Hashes of its remotes, its path and its .git folder, each after its kind and a colon."""
    is_known: bool
    """False for a folder that is gone or on another machine, where only the path is known."""

    def has_any(self, keys: frozenset[str]) -> bool:
        """A path alone proves nothing between two that have remotes: one may have replaced the other there."""
        shared = _kinds(self.keys & keys)
        return bool(shared - {"path"} or (shared and "remote" not in _kinds(self.keys) & _kinds(keys)))


class Project:
    """The project of the folder `cwd`. `remote` is a URL that a transcript recorded, for a folder that is gone."""

    def __init__(self, store: Store, cwd: str, remote: str = "") -> None:
        self._store, self._repository = store, _repository(cwd, remote)
        self._path = f"projects/{encode_name(self._repository.name)}.json"
        self._recorded: dict[str, frozenset[str]] = {}
        """The keys of the repository behind each suffix of the name, as stored. `_claims` also has this repository."""
        self._claims = self._recorded
        self._look_up()

    def claim(self) -> str | None:
        """The name, now reserved for this repository. Call this before storing anything under the name."""
        while self._claims != self._recorded:
            data = json.dumps({suffix: sorted(keys) for suffix, keys in self._claims.items()}, indent=1).encode()
            try:
                self._store.write(self._path, data, expected=self._document.data if self._document else None)
                self._recorded = self._claims
            except ConflictError:  # Another process claimed a name first.
                self._look_up()
        return self.name

    def _look_up(self) -> None:
        own = self._repository
        self._document = self._store.document(self._path) if own.name else None
        self._recorded = _parsed(self._document) if self._document else {}
        claims = self._claims = dict(self._recorded)
        if own.is_known and not claims and (first := _first_claimant(self._store, own.name)):
            claims[""] = first.keys
        suffix = next((suffix for suffix, keys in claims.items() if own.has_any(keys)), None)
        if own.is_known:
            suffix = next(each for each in _suffixes(own.owner) if each not in claims) if suffix is None else suffix
            claims[suffix] = claims.get(suffix, frozenset()) | own.keys
        self.name = usable_name(own.name + (suffix or "")) if own.name else None


def git_root(cwd: str) -> Path | None:
    folder = Path(cwd)
    above = (folder, *folder.parents) if folder.is_absolute() else ()
    return next((place for place in above if os.path.exists(place / ".git")), None)


def branch_of(cwd: str) -> str | None:
    """The git branch that is checked out there. None outside a repository, and with a detached HEAD."""
    if (root := git_root(cwd)) is None:
        return None
    link = re.match(_GIT_LINK, _text(root / ".git"))
    head = re.match(r"ref: refs/heads/(?!\.invalid\s)(\S+)", _text(root / (link[1] if link else ".git") / "HEAD"))
    return head[1] if head else None


def _suffixes(owner: str) -> Iterator[str]:
    yield ""
    yield from (f"@{usable_name(owner)}" + (f"_{number}" if number > 1 else "") for number in count(1))


def _parsed(document: Document) -> dict[str, frozenset[str]]:
    try:
        return {suffix: frozenset(map(str, keys)) for suffix, keys in json.loads(document.text).items()}
    except (ValueError, TypeError, AttributeError):
        raise EverlogError(
            f"{document.path} in the store is damaged, so everlog cannot tell which project this folder is. "
            "Correct it, or delete it."
        ) from None


def _first_claimant(store: Store, name: str) -> _Repository | None:
    """With no record, the earliest session of that project tells, if its transcript and its folder still exist."""
    logs = list(latest_sessions(store))[::-1]
    del logs[_SESSIONS_CHECKED:-_SESSIONS_CHECKED]
    paths = {log: s.imported_from for log in logs if (s := log.settings()) and s.project == name and s.imported_from}
    started = {log: event.written for log in paths if (event := next(log.read(), None))}
    for log in sorted(started, key=started.__getitem__):
        with suppress(EverlogError):  # The host has deleted the transcript.
            parser = recognise(Path(paths[log]), session=log.session)
            if parser and (found := _repository(parser.cwd, parser.remote)).is_known and found.name == name:
                return found
    return None


def _repository(cwd: str, recorded_remote: str) -> _Repository:
    root = git_root(cwd)
    path, git = _main_checkout(root) if root else (re.split(_WORKTREES, cwd)[0], None)
    *_, above, name = ["", *re.split(r"[\\/]", path.rstrip("\\/"))]  # The path may be from another system.
    facts = list(_facts(path, git, _LOCAL_CLONE_DEPTH)) if name else []
    if not root and (remote := _network_address(recorded_remote)):
        facts.append(("remote", remote))
    remotes = [value for kind, value in facts if kind == "remote"]
    owner = remotes[0].split("/")[-2] if remotes else above
    is_known = bool(name and (remotes or (os.path.isabs(path) and os.path.isdir(path))))
    return _Repository(name and usable_name(name), owner, frozenset(_key(*fact) for fact in facts), is_known)


def _main_checkout(root: Path) -> tuple[str, Path]:
    """The folder that all of a repository's worktrees belong to, and its git folder."""
    link = re.match(_GIT_LINK, _text(root / ".git"))
    if link and (worktree := re.match(r"((.+?)/?(?:\.git|\.bare))/worktrees/", link[1])):
        return os.path.normpath(root / worktree[2]), root / worktree[1]
    return str(root), root / (link[1] if link else ".git")


def _facts(path: str, git: Path | None, depth: int) -> Iterator[tuple[str, str]]:
    """What identifies a repository. A clone of a local folder also has all that identifies that folder."""
    yield "path", os.path.realpath(path) if os.path.isabs(path) else path
    if git is None:
        return
    with suppress(OSError):  # Git writes this file once, so it stays the same when the folder or a remote is renamed.
        created = (git / "description").stat()
        yield "git", f"{created.st_ino} {created.st_mtime_ns}"
    for url in re.findall(_REMOTE_URL, _text(git / "config")):
        if remote := _network_address(url):
            yield "remote", remote
        elif depth:
            source = Path(os.path.normpath(Path(path, url.removeprefix("file://").removesuffix("/.git"))))
            checkout = _main_checkout(source) if os.path.exists(source / ".git") else (str(source), source)
            yield from _facts(*checkout, depth - 1)


def _network_address(url: str) -> str | None:
    """The same for a repository's HTTPS and SSH URLs. None for a local path."""
    found = re.match(_NETWORK_URL, url)
    return found and f"{found[1] or found[2]}/{found[3].strip('/').removesuffix('.git')}".lower()


def _key(kind: str, value: str) -> str:
    from hashlib import sha256  # Imported late: only a session's first hooks need it.

    return f"{kind}:{sha256(value.encode('utf-8', 'replace')).hexdigest()[:16]}"


def _kinds(keys: frozenset[str]) -> set[str]:
    return {key.partition(":")[0] for key in keys}


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if os.path.isfile(path) and os.access(path, os.R_OK) else ""
