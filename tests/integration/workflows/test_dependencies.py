"""`share`, `setup`, `mounts`, `secrets`, `forward` and `hosts`."""

import subprocess
import sys
from contextlib import closing

import pytest

from relay.base.settings import Settings
from relay.sandbox import forwarding
from tests.support.bench import Bench
from tests.support.things import PATH, contents, write

FIX = "echo new > value.txt"
SETUP = """
setup = ["mkdir .venv; cp requirements.txt .venv/installed", "date +%N > .venv/stamp",
         "echo made > generated"]
"""


def outputs(view):
    return [test["evidence"].partition("\n")[2] for test in view["result"]["tests"]]


def test_an_editable_install_in_a_lent_virtualenv_imports_the_copy(bench):
    write(bench.project, {"src/pkg.py": "VALUE = 'old'\n"})
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", bench.project / ".venv"], check=True
    )
    next(bench.project.glob(".venv/lib/*/site-packages")).joinpath("pkg.pth").write_text(
        f"{bench.project}/src\n"
    )
    change = "echo \"VALUE = 'new'\" > src/pkg.py; touch .venv/planted"
    for sandbox in (True, False):
        view = bench.run(
            change if sandbox else change.partition(";")[0],
            check=["python -c 'import pkg; print(pkg.VALUE)'"],
            deliver="patch",
            sandbox=sandbox,
        )
        assert (outputs(view), view["result"]["changed_files"]) == (["new"], ["src/pkg.py"])
    assert not (bench.project / ".venv/planted").exists()


def test_node_modules_are_lent_at_any_depth_with_throwaway_caches(bench):
    write(bench.project, {"web/index.js": "", "web/node_modules/left-pad/index.js": "padded"})
    before = contents(bench.project / "web")
    check = "cd web/node_modules; cat left-pad/index.js; ls .cache; touch .cache/x && [ ! -w . ]"
    view = bench.run("touch web/node_modules/.cache/poison", check=[check])
    assert (outputs(view), view["result"]["status"]) == (["padded"], "PASS")
    assert contents(bench.project / "web") == before


def warnings(view):
    traced = (event["payload"] for event in view["events"] if event["lane"] == "trace")
    return {entry["text"] for entry in traced if entry["kind"] == "warning"}


def test_ignored_files_are_lent_by_name_and_by_pattern(bench):
    lent = ["build/native/lib", "locale/de/a.mo", "locale/fr/a.mo", "src/_version.py"]
    write(bench.project, dict.fromkeys([*lent, "locale/de/a.po", "locale/fr/a.po"], "mine "))
    share = 'share = ["*.mo", "src/_version.py", "build/native", "*.typo"]'
    write(bench.project, {".gitignore": "*.mo\n_version.py\nbuild/", "relay.toml": share})
    show = f"cat {' '.join(lent)}"
    view = bench.run(f"{show} > value.txt; echo agent > locale/de/a.mo", check=[show])
    assert (bench.project / "value.txt").read_text() == "mine " * 4
    assert outputs(view) == ["mine mine mine mine"]
    assert view["result"]["changed_files"] == ["value.txt"]
    assert (bench.project / "locale/de/a.mo").read_text() == "mine "
    (warning,) = warnings(view)
    assert "names *.typo, which matches no" in warning


def test_a_toolchain_in_the_users_home_just_works(bench, tmp_path, monkeypatch):
    home = tmp_path / "user"
    shim = '#!/bin/sh\nexec "$HOME/.toolenv/versions/1/tool"\n'
    write(
        home,
        {
            ".toolenv/shims/tool": shim,
            ".toolenv/versions/1/tool": "#!/bin/sh\necho works\n",
            "data/set": "mounted",
            "diary": "",
        },
    )
    for name in ("shims/tool", "versions/1/tool"):
        (home / ".toolenv" / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.toolenv/shims:{PATH}")
    write(bench.project, {"relay.toml": 'mounts = ["~/data"]'})
    assert outputs(bench.run(check=["tool", "cat ~/data/set", "ls ~"])) == [
        "works",
        "mounted",
        "data",
    ]


def test_setup_runs_once_into_a_cache_that_agents_cannot_write(bench):
    write(bench.project, {"relay.toml": SETUP, "requirements.txt": "six"})
    checks = ["cat .venv/installed generated", "cat .venv/stamp"]
    first = bench.run(f"{FIX}; echo evil > .venv/installed; echo evil > generated", check=checks)
    assert (outputs(first)[0], first["result"]["changed_files"]) == ("sixmade", ["value.txt"])
    assert outputs(bench.run(check=checks)) == outputs(first)
    write(bench.project, {"requirements.txt": "seven"})
    assert outputs(bench.run(check=checks))[0] == "sevenmade"


def test_a_changed_manifest_is_verified_on_fresh_dependencies(bench):
    write(bench.project, {"relay.toml": SETUP, "requirements.txt": "six"})
    options = {"check": ["cat .venv/installed"], "deliver": "patch"}
    assert outputs(bench.run("echo seven > requirements.txt", grant=["network"], **options)) == [
        "seven"
    ]
    assert outputs(bench.run(**options)) == ["six"]
    broken = bench.run("rm requirements.txt", grant=["network"], **options)
    assert broken["result"]["status"] == "FAIL"


def test_checks_never_pass_on_what_setup_built_from_older_sources(bench):
    write(bench.project, {"relay.toml": 'setup = ["mkdir dist; cp value.txt dist"]'})
    options = {"check": ["grep old dist/value.txt"], "deliver": "patch"}
    assert bench.run(**options)["result"]["status"] == "PASS"
    assert "built dist from older sources" in bench.run(FIX, **options)["result"]["summary"]
    assert bench.run(FIX, grant=["network"], **options)["result"]["status"] == "FAIL"


def test_checks_never_pass_on_an_installed_copy_of_the_changed_code(bench):
    write(bench.project, {"src/pkg.py": "", ".venv/lib/python3.11/site-packages/pkg.py": ""})
    view = bench.run(f"{FIX}; echo broken > src/pkg.py")
    assert "its own copy of src/pkg.py" in view["attention"][0]["message"]


def test_checks_run_unattended(bench):
    assert outputs(bench.run(check=["echo $CI $UV_NO_SYNC"])) == ["1 1"]


def test_checks_never_pass_on_lent_dependencies_that_are_outdated(bench):
    write(bench.project, {"requirements.txt": "six", ".venv/six.py": ""})
    view = bench.run(f"{FIX}; echo seven > requirements.txt")
    assert (view["workflow"]["state"], view["result"]["status"]) == ("WAITING_FOR_HUMAN", "PARTIAL")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('setup = ["echo no index; exit 7"]', "(exit 7):\nno index"),
        ('secrets.checks = ["UNSET_NAME"]', "UNSET_NAME"),
    ],
)
def test_a_broken_environment_raises_attention_and_spends_no_attempt(bench, config, words):
    write(bench.project, {"relay.toml": config})
    bench.run(FIX)
    bench.client.resume(bench.run_id)
    view = bench.work()
    assert words in view["attention"][1]["message"]
    assert len(view["attempts"]) == 1


def test_secrets_reach_only_whom_they_are_for_and_are_never_stored(bench, monkeypatch):
    monkeypatch.setenv("FOR_CHECKS", "check-secret-1")
    monkeypatch.setenv("FOR_AGENT", "agent-secret-2")
    write(
        bench.project, {"relay.toml": 'secrets = {checks = ["FOR_CHECKS"], agent = ["FOR_AGENT"]}'}
    )
    show = 'echo "checks=$FOR_CHECKS agent=$FOR_AGENT."'
    for grant, seen in (([], "checks= agent=."), (["credentials"], "checks= agent=[REDACTED].")):
        view = bench.run(command=show, check=[show], grant=grant)
        assert [e["payload"]["text"] for e in view["events"] if e["lane"] == "trace"] == [
            seen,
            show,
        ]
        assert outputs(view) == ["checks=[REDACTED] agent=."]
    tables = (
        "SELECT terms::text, state::text FROM workflows",
        "SELECT payload::text FROM events",
        "SELECT data FROM artifacts",
    )
    assert "-secret-" not in repr([bench.sql(query) for query in tables])


def test_forward_and_hosts_open_what_they_name_and_nothing_else(bench):
    def greeter():
        return forwarding.on_loopback(lambda connection: connection.sendall(b"hello"))

    def tunnel(port):
        return f"""
            place=${{HTTPS_PROXY#http://}}; exec 3<> /dev/tcp/127.0.0.1/${{place##*:}}
            login=$(printf %s ${{place%@*}} | base64)
            printf 'CONNECT localhost:{port} HTTP/1.0\\r\\n' >&3
            printf 'Proxy-Authorization: Basic %s\\r\\n\\r\\n' $login >&3
            grep -o -m1 -e hello -e 403 <&3"""

    with greeter() as forwarded, greeter() as named, greeter() as other:
        write(
            bench.project, {"relay.toml": f'forward = [{forwarded}]\nhosts = ["localhost:{named}"]'}
        )
        direct = [
            f"cat 2> /dev/null < /dev/tcp/127.0.0.1/{port} || echo shut"
            for port in (forwarded, other)
        ]
        view = bench.run(check=[*direct, tunnel(named), tunnel(other)])
    assert outputs(view) == ["hello", "shut", "hello", "403"]


def test_a_runner_on_another_machine_says_that_it_is_lent_nothing(bench, tmp_path):
    write(bench.project, {".gitignore": ".venv", ".venv/installed": ""})
    bench.submit(command=FIX, check=["test ! -e .venv"], deliver="patch")
    home = {"RELAY_HOME": str(tmp_path / "far")}
    with closing(Bench(Settings.load(bench.settings.variables() | home), None)) as far:
        far.run_id = bench.run_id
        view = far.work()
    assert view["attempts"][0]["verified"] == "PASS"
    notices = [e for e in view["events"] if "without .venv, since `share`" in str(e["payload"])]
    assert len(notices) == 2  # the attempt's, and the verification's
