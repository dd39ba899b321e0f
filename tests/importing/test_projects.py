"""Repositories that share only a folder's name are separate projects."""

import shutil
import subprocess

import pytest

from everlog.core.errors import EverlogError
from everlog.integrations.hosts.sessions import Callers
from everlog.integrations.importing.projects import Project
from everlog.log.session_log import SessionLog
from tests.importing.samples import claude, codex, codex_header, write

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path):
    def create(above, *remotes):
        (folder := tmp_path / above / "api").mkdir(parents=True)
        git(folder, "init")
        for number, url in enumerate(remotes):
            git(folder, "remote", "add", f"remote{number}", url)
        return folder

    return create


@pytest.fixture
def project(store):
    return lambda folder: Project(store, str(folder)).claim()


def test_the_first_keeps_the_name_and_others_get_their_owners(repository, project, tmp_path):
    (plain := tmp_path / "notes/api").mkdir(parents=True)
    folders = [repository("a", "https://example.com/acme/api"), repository("b", "git@example.com:globex/api.git")]
    folders += [repository("c"), repository("old/c"), plain]
    names = ["api", "api@globex", "api@c", "api@c_2", "api@notes"]
    assert [project(folder) for folder in folders] == names
    assert [project(folder / "src") for folder in folders[3::-1]] == names[3::-1]


@pytest.mark.parametrize(
    "url", ["git@example.com:acme/api.git", "ssh://git@Example.com:22/acme/api/", "https://a:b@c@example.com/acme/api"]
)
def test_clones_are_one_project_whatever_their_urls(repository, project, url):
    assert project(repository("a", "https://example.com/acme/api.git")) == "api"
    assert project(repository("b", "https://example.com/me/api", url)) == "api"


def test_local_clones_and_worktrees_stay_with_their_repository(repository, project, tmp_path):
    project(repository("a"))
    second = repository("b")
    git(second, "commit", "--allow-empty", "-m", "first")
    git(second, "worktree", "add", tmp_path / "fix")
    git(tmp_path, "clone", second, "copy/api")
    assert {project(folder) for folder in (second, tmp_path / "fix", tmp_path / "copy/api")} == {"api@b"}


def test_a_repository_keeps_its_name_when_it_is_moved_or_its_remote_changes(repository, project, tmp_path):
    project(folder := repository("a", "https://example.com/acme/api"))
    git(folder, "remote", "set-url", "remote0", "https://example.org/renamed/api")
    (tmp_path / "a").rename(tmp_path / "moved")
    assert project(tmp_path / "moved/api") == "api"
    assert project(repository("a", "https://example.com/globex/api")) == "api@globex"


def test_the_store_gets_no_credential_and_no_path(repository, project, store):
    project(repository("a"))
    assert project(repository("b", "https://ann:hunter2@example.com/api?token=hunter2")) == "api@example.com"
    assert not any(word in store.document("projects/api.json").text for word in ("hunter2", "ann", "/"))


def test_two_that_start_at_once_get_different_names(repository, store):
    both = [Project(store, str(repository(above))) for above in "ab"]
    assert [each.claim() for each in both] == ["api", "api@b"]


def test_in_a_store_with_no_record_the_earliest_session_keeps_the_name(repository, store, run_import, tmp_path):
    first, second = repository("a"), repository("b")
    run_import(write(tmp_path / "s1.jsonl", [claude(1, "Hi", cwd=str(first))]))
    store.write("projects/api.json", None, expected=store.document("projects/api.json").data)
    run_import(write(tmp_path / "s2.jsonl", [claude(1, "Hi", cwd=str(second), sessionId="s2")]))
    assert [SessionLog(store, name).settings().project for name in ("s1", "s2")] == ["api", "api@b"]
    assert Project(store, str(first)).name == "api"


def test_a_folder_that_is_gone_goes_by_its_recorded_remote_or_else_its_name(repository, project, run_import, tmp_path):
    project(repository("a", "https://example.com/acme/api"))
    header = codex_header(cwd="/gone/api", git={"repository_url": "git@example.com:globex/api.git"})
    run_import(write(tmp_path / "s1.jsonl", [header, codex(1, "Hi")]))
    assert [project(folder) for folder in ("/gone/api", "/elsewhere/api")] == ["api@globex", "api"]


def test_the_mcp_server_tells_them_apart_too(repository, store, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_SESSION_ID", raising=False)
    for above, name in (("a", "api"), ("b", "api@b")):
        monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(repository(above)))
        assert Callers("private").reader(store, {}).project == name


def test_a_damaged_record_is_named(repository, project, store):
    store.write("projects/api.json", b"<<<<<<< HEAD", expected=None)
    with pytest.raises(EverlogError, match=r"projects/api\.json in the store is damaged"):
        project(repository("a"))
