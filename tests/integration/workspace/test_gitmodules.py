import pytest

from relay.base.errors import RelayError
from relay.contracts.remote import Remote
from relay.workspace import git as relay_git
from relay.workspace.gitmodules import remote_of
from tests.support.things import commit

SHOP = "https://git.example/acme/shop.git"


def resolved(project, parent, url):
    made = commit(project, {".gitmodules": f'[submodule "a.b"]\npath = lib\nurl = {url}\n'})
    remote = Remote(name="shop", git=parent, token_env="TOKEN" if parent == SHOP else None)
    found = remote_of(relay_git.repository(project), remote, made, "lib")
    return found.git, found.token_env


@pytest.mark.parametrize(
    ("parent", "url", "expected"),
    [
        (SHOP, "../lib.git", ("https://git.example/acme/lib.git", "TOKEN")),
        (SHOP, "../../../../lib", ("https://git.example/lib", "TOKEN")),
        (SHOP, "https://other.example/lib", ("https://other.example/lib", None)),
        (SHOP, "http://git.example/lib", ("http://git.example/lib", None)),
        ("git@git.example:acme/shop/", "../../tools/lib", ("git@git.example:tools/lib", None)),
        ("/srv/shop", "./lib", ("/srv/shop/lib", None)),
    ],
)
def test_a_url_is_resolved_and_the_token_stays_with_its_server(project, parent, url, expected):
    assert resolved(project, parent, url) == expected


@pytest.mark.parametrize("url", ["/srv/private", "file:///srv/private", "ext::true", "-oX=y:z"])
def test_a_remote_project_names_no_local_folder_and_no_command(project, url):
    with pytest.raises(RelayError, match="The submodule lib"):
        resolved(project, SHOP, url)
