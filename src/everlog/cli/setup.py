"""`everlog setup`"""

from everlog.cli.common import AsJson, Flag, SpaceOption, StoreOption, say, say_json
from everlog.integrations.hosts.setup.hosts import HostName, host_named
from everlog.integrations.hosts.setup.registering import Place, edited_files, next_steps
from everlog.masking import mask
from everlog.records import Privacy


def setup(
    host: HostName,
    /,
    *,
    dry_run: Flag = False,
    remove: Flag = False,
    store: StoreOption = None,
    space: SpaceOption = None,
    audience: Privacy | None = None,
    json: AsJson = False,
) -> None:
    """Connect a coding agent to this memory. It is safe to repeat.

    Args:
        host: The program to connect.
        dry_run: Show the change, and write nothing.
        remove: Take everlog out of the host's settings. The store stays.
        audience: Show the model only the records at this privacy level or a more open one. The default is what is set
            up already, then private.
    """
    chosen = host_named(host)
    place = Place.chosen(chosen, store, space)
    changed = [file for file in edited_files(chosen, place, audience, remove=remove) if file.changes]
    if not dry_run:
        for file in changed:
            file.check_writable()
        for file in changed:
            file.save()
    # A store's URL may hold a password.
    changes = {str(file.path): [mask(change) for change in file.changes] for file in changed}
    steps = [] if remove else [mask(step) for step in next_steps(chosen, place)]
    if json:
        say_json({"changes": changes, "written": bool(changed) and not dry_run, "next_steps": steps})
        return
    for path, lines in changes.items():
        say("\n  ".join([f"{'Would change' if dry_run else 'Changed'} {path}", *lines]))
    if not changed:
        say(f"Nothing to change: everlog is {'not' if remove else 'already'} set up for {host}.")
    if steps:
        say("\n  ".join(["Left for you to do:", *steps]))
