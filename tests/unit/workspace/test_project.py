import pytest

from relay.base import person
from relay.base.errors import InvalidInput
from relay.base.settings import Settings
from relay.contracts.config import Config, load_config
from relay.contracts.remote import Remote, Workspace
from relay.workflows import projects
from relay.workspace import project
from tests.support.things import git, repository, write


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://example.test/acme/shop.git", "shop"),
        ("https://me:SECRET@example.test:8443/acme/shop/", "shop"),
        ("https://example.test/acme/shop.git?token=SECRET", "shop"),
        ("git@example.test:acme/shop.git", "shop"),
        ("example.test:shop", "shop"),
        ("example.test:/srv/shop.git", "shop"),
        ("ssh://git@[::1]:2222/~me/shop.git", "shop"),
        ("file:///srv/shop/.git", "shop"),
        ("https://SECRET@example.test", None),
        ("https://me:SE/CRET@example.test", None),
        ("https://me:SE/CR#ET@example.test/shop", None),
        ("ext::ssh -p SECRET example.test", None),
    ],
)
def test_a_url_gives_its_repositorys_name_and_never_its_login(url, name):
    assert project.in_url(url) == name


def test_clones_worktrees_and_a_registered_workspace_agree(tmp_path):
    first = tmp_path / "shop"
    repository(first, {"api/relay.toml": "", "src/a.txt": "a"})
    git(first, "worktree", "add", "--detach", str(tmp_path / "worktree"))
    git(tmp_path, "clone", "shop", "clone")
    git(tmp_path, "clone", "clone", "fork")
    git(tmp_path / "fork", "remote", "set-url", "origin", "git@example.test:me/shop.git")
    registered = Workspace(remote=Remote(name="other", git=str(tmp_path / "clone")))

    for folder in ("shop", "worktree", "clone", "fork"):
        assert projects.at(tmp_path / folder).name == "shop"
        assert projects.at(tmp_path / folder / "src").name == "shop"
        assert projects.at(tmp_path / folder / "api").name == "shop/api"
    assert project.of_workspace(registered) == "shop"
    assert project.of_workspace(registered.but(config=Config(project="store"))) == "store"


def test_relay_toml_names_the_project_and_a_folder_without_git_names_itself(tmp_path):
    root = tmp_path / "two\nlines"
    write(root, {"a.txt": "a"})
    assert projects.at(root).name == "two\\nlines"
    write(root, {"relay.toml": 'project = "Café shop"'})
    assert projects.at(root).name == "Café shop"
    write(root, {"relay.toml": 'project = "a\\nb"'})
    assert projects.at(root).name == "two\\nlines"
    with pytest.raises(InvalidInput, match=r"project.*one line"):
        load_config(root)


def test_a_person_is_the_setting_or_else_the_login(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ubuntu")
    assert person.current(Settings.load()) == "ubuntu"
    assert person.current(Settings.load({"RELAY_USER": " first\r"})) == "first"
    with pytest.raises(InvalidInput, match="RELAY_USER"):
        Settings.load({"RELAY_USER": "a\x1b[2Jb"})
