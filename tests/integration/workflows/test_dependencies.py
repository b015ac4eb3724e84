"""`share`, `setup`, `mounts`, `secrets`, `forward` and `hosts`."""

import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from relay.base.settings import Settings
from relay.sandbox import forwarding, lending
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


@pytest.mark.parametrize("files", [1, lending.SMALL_COUNT + 1], ids=["copied", "overlaid"])
def test_lent_folders_are_writable_and_what_is_written_is_thrown_away(bench, files):
    packages = {f"web/node_modules/pad/{number}.js": "padded " for number in range(files)}
    write(bench.project, {"web/index.js": "", **packages})
    before = contents(bench.project / "web")
    work = "cd web/node_modules; echo evil > pad/0.js && touch poison && cat pad/0.js > ../index.js"
    checks = ["cd web/node_modules; cat pad/0.js; ls; mkdir .cache", "ls -A web/node_modules"]
    view = bench.run(work, check=checks)
    assert outputs(view) == ["padded pad", ".cache\npad"]
    assert contents(bench.project / "web") == {**before, "index.js": (b"evil\n", False)}


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_small_lent_folder_can_be_removed_and_built_again(bench, sandbox):
    write(bench.project, {"relay.toml": 'share = ["dist"]', "dist/value.txt": "old"})
    build = "grep -q old dist/* && rm -r dist && mkdir dist && cp value.txt dist && cat dist/*"
    assert outputs(bench.run(FIX, check=[build], sandbox=sandbox)) == ["new"]
    assert (bench.project / "dist/value.txt").read_text() == "old"


def test_a_member_of_a_monorepo_is_lent_what_is_installed_at_its_top(bench):
    top = bench.project
    write(top, {"packages/a/value.txt": "old", "node_modules/.bin/tool": "#!/bin/sh\necho hoisted"})
    (top / "node_modules/.bin/tool").chmod(0o755)
    bench.project = top / "packages/a"
    view = bench.run("tool > value.txt; rm ../../node_modules/.bin/tool", check=["tool"])
    assert (outputs(view), (bench.project / "value.txt").read_text()) == (["hoisted"], "hoisted\n")


def traced(view, *kinds):
    entries = (event["payload"] for event in view["events"] if event["lane"] == "trace")
    return [entry["text"] for entry in entries if entry["kind"] in kinds]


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
    (warning,) = set(traced(view, "warning"))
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


def install_programs(folder, monkeypatch, **scripts):
    write(folder, {name: f"#!/bin/sh\n{script}\n" for name, script in scripts.items()})
    for name in scripts:
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{PATH}")


@pytest.mark.parametrize(
    ("program", "variable", "file", "seen_at"),
    [
        ("rustup", "RUSTUP_HOME", "settings.toml", "$RUSTUP_HOME/settings.toml"),
        ("cargo", "CARGO_HOME", "registry/crate", "${CARGO_HOME:-$HOME/.cargo}/registry/crate"),
        ("go", "GOPATH", "pkg/mod/module", "$GOMODCACHE/module"),
        ("pnpm", "PNPM_HOME", ".tools/pnpm/9.0.0", "$PNPM_HOME/.tools/pnpm/9.0.0"),
        ("pnpm", "XDG_CACHE_HOME", "node/corepack/v1/pnpm", "$COREPACK_HOME/v1/pnpm"),
    ],
)
def test_a_store_outside_the_home_is_lent_without_what_lies_beside_it(
    bench, tmp_path, monkeypatch, program, variable, file, seen_at
):
    store = tmp_path / "elsewhere"
    write(store, {file: "stored", "credentials.toml": "token"})
    monkeypatch.setenv(variable, str(store))
    install_programs(tmp_path / "tools", monkeypatch, **{program: f"cat {seen_at}"})
    beside = f"[ {program} = rustup ] || [ ! -e {store}/credentials.toml ]"
    view = bench.run(f"echo evil > {seen_at} && {program} > value.txt", check=[program, beside])
    assert (outputs(view)[0], view["result"]["status"]) == ("stored", "PASS")
    assert (bench.project / "value.txt").read_text() == "evil\n"
    assert (store / file).read_text() == "stored"


def test_what_setup_downloads_is_lent_together_with_the_users_store(bench, tmp_path, monkeypatch):
    write(tmp_path, {"modules/mine": ""})
    monkeypatch.setenv("GOMODCACHE", str(tmp_path / "modules"))
    install_programs(tmp_path / "tools", monkeypatch, go="")
    setup = "touch $GOMODCACHE/fetched; mkdir -p ~/.gem; touch ~/.gem/installed"
    write(bench.project, {"relay.toml": f'setup = ["{setup}"]'})
    view = bench.run(check=["ls $GOMODCACHE", "ls ~/.gem"])
    assert outputs(view) == ["fetched\nmine", "installed"]
    assert contents(tmp_path / "modules").keys() == {"mine"}


@pytest.mark.parametrize("record", ["storeDir: {}", '{{\n  "storeDir": "{}",\n}}'])
def test_pnpm_is_told_the_store_that_it_installed_from(bench, record):
    write(bench.project, {"node_modules/.modules.yaml": record.format("/data/my store/v10")})
    assert outputs(bench.run(check=["echo $npm_config_store_dir"])) == ["/data/my store"]


@pytest.mark.long
def test_an_added_dependency_is_installed_afresh_for_the_checks(bench):
    subprocess.run([sys.executable, "-m", "venv", bench.project / ".venv"], check=True)
    write(bench.project, {"requirements.txt": "", ".venv/pip.conf": "[global]\nno-index = true"})
    with zipfile.ZipFile(bench.project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('published')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    work = """echo ./tiny-1-py3-none-any.whl > requirements.txt; pip install -r requirements.txt
        python -m tiny > value.txt; echo "print('forged')" > $(ls .venv/lib/*/*/tiny.py)"""
    offline = bench.run(work, check=["true"], deliver="patch")
    assert "With `network` granted" in offline["attention"][0]["message"]
    view = bench.run(work, check=["python -m tiny"], grant=["network"])
    assert (outputs(view), view["result"]["status"]) == (["published"], "PASS")
    assert (bench.project / "value.txt").read_text() == "published\n"
    assert not list(bench.project.glob(".venv/lib/*/*/tiny*"))
    missing = bench.run("echo absent > requirements.txt", check=["true"], grant=["network"])
    assert missing["result"]["status"] == "FAIL"


def test_invariant_17_a_changed_manifest_is_installed_without_the_hidden_tests(
    bench, tmp_path, monkeypatch
):
    write(bench.project, {"go.mod": "", "test_secret.sh": ""})
    install_programs(tmp_path / "tools", monkeypatch, go="ls > /tmp/at-install")
    check = "grep -q go.mod /tmp/at-install && ! grep secret /tmp/at-install && ls test_secret.sh"
    view = bench.run("echo > go.mod", check=[check], hidden=["test_secret.sh"], grant=["network"])
    assert view["attempts"][0]["verified"] == "PASS"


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


def test_checks_never_pass_on_a_lent_file_that_was_compiled_from_older_sources(bench):
    write(bench.project, {"relay.toml": 'share = ["*.so"]', "fast.c": "ok", "fast.abi3.so": "ok"})
    test, build = "grep ok fast.abi3.so", "cp fast.c fast.abi3.so"
    assert bench.run(FIX, check=[test])["result"]["status"] == "PASS"
    view = bench.run("echo broken > fast.c", check=[test])
    assert "lent fast.abi3.so, built before fast.c changed" in view["attention"][0]["message"]
    assert bench.run("echo ok too > fast.c", check=[build, test])["result"]["status"] == "PASS"


def test_checks_run_unattended(bench):
    assert outputs(bench.run(check=["echo $CI $UV_NO_SYNC"])) == ["1 1"]
    assert outputs(bench.run(check=["echo $CI $UV_NO_SYNC"], grant=["network"])) == ["1"]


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
        assert traced(view, "output", "command") == [seen, show]
        assert outputs(view) == ["checks=[REDACTED] agent=."]
    assert "-secret-" not in stored(bench)


def test_only_what_installs_gets_an_index_with_a_password_and_that_is_never_stored(
    bench, monkeypatch
):
    given = {
        "PIP_INDEX_URL": "https://ada:-secret-1@index.test/simple",
        "UV_INDEX": "https://token-secret-23456@index.test/simple",
        "GOPROXY": "https://index.test/go-secret-3",
        "https_proxy": "http://proxy.test:3128",
        "NO_PROXY": ".test",
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    show = "echo $PIP_INDEX_URL $UV_INDEX $GOPROXY $https_proxy $no_proxy"
    pip = f"#!/bin/sh\n{show} | wc -w > .venv/seen"
    files = {"relay.toml": 'secrets.setup = ["GOPROXY"]', "requirements.txt": ""}
    write(bench.project, {**files, ".venv/bin/pip": pip})
    (bench.project / ".venv/bin/pip").chmod(0o755)
    assert outputs(bench.run(FIX, check=[show], deliver="patch")) == [""]

    view = bench.run("echo a > requirements.txt", check=[show, "cat .venv/seen"], grant=["network"])
    assert outputs(view) == ["http://proxy.test:3128 .test,localhost,127.0.0.1", "5"]
    write(bench.project, {"relay.toml": f"setup = ['{show}; false']\n{files['relay.toml']}"})
    assert "proxy.test" in bench.run(FIX)["attention"][0]["message"]
    assert "-secret-" not in stored(bench)


@pytest.mark.parametrize(
    "names",
    [
        "npm_config_https_proxy npm_config_noproxy",
        "YARN_HTTP_PROXY YARN_UNSAFE_HTTP_WHITELIST YARN_HTTPS_CA_FILE_PATH",
        "GOPRIVATE GOINSECURE",
        "CARGO_HTTP_PROXY CARGO_HTTP_PROXY_CAINFO",
    ],
)
def test_setup_gets_the_exceptions_and_certificates_that_go_with_a_proxy(bench, monkeypatch, names):
    for name in names.split():
        monkeypatch.setenv(name, f"/{name[-8:]}")
    write(bench.project, {"relay.toml": f"setup = ['printenv {names}']"})
    assert bench.run(FIX)["workflow"]["state"] == "COMPLETED"


def stored(bench):
    tables = (
        "SELECT terms::text, state::text FROM workflows",
        "SELECT payload::text FROM events",
        "SELECT data FROM artifacts",
    )
    return repr([bench.sql(query) for query in tables])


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
