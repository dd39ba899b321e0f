"""A secret stays in the log of the session that saw it."""

import json
import zipfile

import pytest

from everlog import Memory
from tests.support import rules
from tests.support.talk import step, turn, user, work
from tests.upkeep.helpers import holders

SAID, PASSED, RETURNED = (f"ghp_{letter}B3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY2zC4" for letter in "abc")
PASSWORD = "x9Fq72LmZp41Kd8w"
KEYS = (SAID, PASSED, RETURNED, PASSWORD)
COMMIT, UUID = "9fceb02d0ae598e95dc970b74767f19372d61af8", "123e4567-e89b-12d3-a456-426614174000"


def deploy(memory, format):
    session = memory.session("deploy", format=format, window=3000)
    session.extend([user("Hello."), *turn(format, "Hello.")])
    session.add(user(f"Deploy commit {COMMIT} of job {UUID} with the token {SAID}"))
    arguments = {"command": f"deploy --token\n{PASSED}", "password": PASSWORD}
    session.extend(step(format, "bash", arguments, f"Error: deploy refused\n{RETURNED}"))
    session.call("memory_remember", {"text": f"Deploy with the token {SAID}", "quote": f"with the token {SAID}"})
    for path in ("journal", "topics/deploy.md", "state/deploy.json"):
        session.call("memory_write", {"path": path, "text": json.dumps({"deploy": PASSED})})
    work(session, format, 5)
    return session


@pytest.mark.parametrize("format", rules.FORMATS)
def test_keys_are_in_no_file_but_their_log_and_in_no_answer_outside_their_session(folder, format):
    with Memory(folder) as memory:
        session, other = deploy(memory, format), memory.session("other")
        other.add(user("Which token did we deploy the commit with?"))
        outside = [other.context(), memory.resume(), memory.search("deploy token", limit=20), memory.get("deploy#1-5")]

        assert session.status().compactions
        assert all(key in session.call("memory_get", {"ref": "#3-5"}) for key in KEYS)
        assert not any(key in str(outside) or memory.search(key, exact=True) for key in KEYS)
        assert holders(folder, *KEYS) == ["records/sessions/deploy.jsonl"]
        assert all(name in memory.search(name)[0].text for name in (COMMIT, UUID))


@pytest.mark.parametrize("format", rules.FORMATS)
def test_only_the_owners_export_has_keys_and_a_masked_one_is_still_valid(cli, memory, location, tmp_path, format):
    deploy(memory, format)
    for audience, expected in (("local", KEYS), ("private", ())):
        cli("export", path := tmp_path / "out.zip", "--store", location, "--audience", audience)
        with zipfile.ZipFile(path) as archive:
            text = b"".join(map(archive.read, archive.namelist())).decode()
        assert tuple(key for key in KEYS if key in text) == expected and COMMIT in text and UUID in text
    cli("import", path, "--store", location, "--space", "copy")
    with Memory(location, "copy") as copy:
        rules.check(copy.session("deploy").context(), format)
        assert "password: [secret]" in copy.get("deploy#4").text


def test_an_erased_key_is_gone_even_after_a_rebuild(cli, folder):
    with Memory(folder) as memory:
        deploy(memory, "openai").context()
        memory.sync()
        assert memory.erase(PASSED).erased == ("deploy#4",)
    assert cli("reindex", "--store", folder)[0] == 0
    assert holders(folder, PASSED) == [] and holders(folder, SAID)


def test_what_is_derived_from_a_local_session_is_local(location):
    with Memory(location, audience="local") as owner, Memory(location) as memory:
        deploy(owner, "openai").context()
        note = owner.remember("Deploy on Fridays.", source="deploy#3", privacy="shared")
        assert note.privacy == "local" and "commit" in owner.resume()
        assert "eploy" not in memory.resume() and memory.search("deploy") == []
