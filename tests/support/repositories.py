"""Repositories with filters, Git LFS and submodules."""

from tests.support.things import commit, git, repository

ROT13 = "tr A-Za-z N-ZA-Mn-za-m"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\n"


def configure(root, settings):
    for key, value in settings.items():
        git(root, "config", key, value)


def with_vault(root):
    """Files in vault/ are stored scrambled, as git-crypt has them."""
    configure(root, {"filter.rot.clean": ROT13, "filter.rot.smudge": ROT13})
    commit(root, {".gitattributes": "vault/** filter=rot\n", "vault/old": "hello\n"})


def with_lfs(root):
    git(root, "lfs", "install", "--local")
    git(root, "lfs", "track", "*.bin")
    commit(root, {"old.bin": "bytes\n"})


def with_submodule(root):
    """Adds lib/, which has lib/deep/ as a submodule in turn. Returns where lib/ comes from."""
    library = repository(root.with_name("library"), {"code.txt": "library\n"})
    repository(root.with_name("deep"), {"code.txt": "deep\n"})
    submodule = ("-c", "protocol.file.allow=always", "submodule", "--quiet")
    for parent, source, path in ((library, "../deep", "deep"), (root, "../library", "lib")):
        git(parent, *submodule, "add", source, path)
        commit(parent, {})
    git(root, *submodule, "update", "--init", "--recursive")
    return library


def with_origin(root):
    """Pushes main to a new bare repository, and returns that."""
    git(root.parent, "init", "-q", "--bare", remote := root.with_name("remote.git"))
    git(root, "remote", "add", "origin", f"file://{remote}")
    git(root, "push", "-q", "origin", "main")
    return remote
