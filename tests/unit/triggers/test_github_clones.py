"""What a clone's `origin` says about its repository. Nothing is contacted."""

import click
import pytest

from relay.base.settings import Settings
from relay.cli import github_setup
from relay.contracts.repository import GITHUB_API, Access
from tests.support.things import git

FLAGS = {"api_url": GITHUB_API, "repo": None, "token_env": None}


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/acme/shop",
        "https://someone:secret@github.com/acme/shop.git/",
        "git@github.com:acme/shop.git",
        "git@github.com:/acme/shop.git",
        "ssh://git@ssh.github.com:443/acme/shop.git",
    ],
)
def test_a_clone_is_mirrored_over_https_with_the_token_that_gh_would_use(project, monkeypatch, url):
    git(project, "remote", "add", "origin", url)
    monkeypatch.chdir(project)
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "for-another-host")
    remote = github_setup.origin(Settings.load(), FLAGS, "shop")[1]
    assert (remote.git, remote.gh_token) == ("https://github.com/acme/shop.git", True)
    monkeypatch.setenv("GH_TOKEN", "dummy")
    remote = github_setup.origin(Settings.load(), FLAGS, "shop")[1]
    assert (remote.token_env, remote.gh_token) == ("GH_TOKEN", False)


def test_an_origin_on_another_host_than_the_api_gets_no_token(project, monkeypatch):
    flags = FLAGS | {"api_url": "https://git.acme.example/api/v3/"}
    git(project, "remote", "add", "origin", "https://git.acme.example/acme/shop")
    monkeypatch.chdir(project)
    assert github_setup.origin(Settings.load(), flags, "shop")[1].host == "git.acme.example"
    git(project, "remote", "set-url", "origin", "https://other.example/acme/shop")
    with pytest.raises(click.UsageError, match="no clone whose `origin` is on GitHub"):
        github_setup.origin(Settings.load(), flags, "shop")


@pytest.mark.parametrize(
    ("api_url", "host"),
    [
        (GITHUB_API, "github.com"),
        ("https://api.acme.ghe.com", "acme.ghe.com"),
        ("https://api.acme.example:8443/api/v3", "api.acme.example"),
    ],
)
def test_gh_is_asked_for_the_host_that_gets_the_token(api_url, host):
    assert Access(repo="acme/shop", api_url=api_url).host == host
