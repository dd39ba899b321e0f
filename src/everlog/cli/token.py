"""`everlog token`"""

from contextlib import closing
from dataclasses import asdict

from cyclopts import App

from everlog.cli.common import AsJson, Flag, StoreOption, say, say_json
from everlog.server import tokens
from everlog.store import open_server_records
from everlog.times import local_day

app = App(name="token", help="Create, list and revoke the tokens that `serve` accepts.")


@app.command
def create(
    name: str | None = None,
    /,
    *,
    store: StoreOption = None,
    space: str | None = None,
    audience: tokens.Audience = "private",
    write: Flag = False,
    json: AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again.

    Args:
        name: A label, such as whose it is.
        space: The one tenant that it opens. With none, it opens the store's own space.
        audience: Show its bearer only the records at this privacy level or a more open one.
        write: Let it change the memory as well as read it.
    """
    with closing(open_server_records(store)) as records:
        token, grant = tokens.create(records, space=space, audience=audience, may_write=write, name=name)
    if json:
        say_json({"token": token} | asdict(grant))
    else:
        say(token)


@app.command(name="list")
def list_(*, store: StoreOption = None, json: AsJson = False) -> None:
    """Show each token's id and what it grants, oldest first."""
    with closing(open_server_records(store)) as records:
        grants = tokens.grants(records)
    if json:
        say_json(grants)
    else:
        say("\n".join(map(_row, grants)) or "There are no tokens. `everlog token create` makes one.")


@app.command
def revoke(id: str, /, *, store: StoreOption = None) -> None:
    """End a token at once, on every copy of the server.

    Args:
        id: As `everlog token list` shows it, or the token itself.
    """
    with closing(open_server_records(store)) as records:
        say(f"Revoked {tokens.revoke(records, id)}.")


def _row(grant: tokens.Grant) -> str:
    rights = f"{'write' if grant.may_write else 'read':5}  {grant.audience:7}"
    space = f"space {grant.space}" if grant.space else "the store's own space"
    return f"{grant.id}  {local_day(grant.created)}  {rights}  {space}  {grant.name or ''}".rstrip()
