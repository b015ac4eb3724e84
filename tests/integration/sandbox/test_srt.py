"""What is particular to sandbox-runtime: whole workflows in it, finding it, and macOS's profile."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from relay.base import system
from relay.base.errors import Unavailable
from relay.executors.registry import EXECUTORS
from relay.sandbox.srt import policy, runtime
from relay.transports import agent as agent_transport
from tests.support import prices
from tests.support.checks import SRT
from tests.support.model_server import finding, reviews, runs
from tests.support.scripts import SAYS
from tests.support.things import write

pytestmark = pytest.mark.long


@pytest.fixture
def as_on_a_mac(tmp_path, monkeypatch):
    """Chooses the sandbox, and gives Relay's home the spaces that it has there."""
    monkeypatch.setenv("RELAY_SANDBOX", "srt")
    monkeypatch.setenv("RELAY_SRT_BIN", str(SRT))
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "Application Support").mkdir()
    (tmp_path / "home").symlink_to("Application Support")


@pytest.mark.parametrize("agent", SAYS)
def test_an_agents_fix_is_proven_and_delivered(as_on_a_mac, bench, model, project, agent):
    bench.executors.update(EXECUTORS)
    prices.prices(bench)
    looks = f"cat {project}/prices.py {bench.settings.home.machine}/id > seen 2> /dev/null"
    says = SAYS[agent]
    work = f"{looks}; {prices.FIX} && {prices.ADD_TEST} && git commit -qam Mine"
    model(agent=[says.runs(work), says.claims()], vendor=says.vendor)

    view = bench.run(executor=agent, check=[])

    assert view["workflow"]["state"] == "COMPLETED", bench.relay("logs", bench.run_id)
    assert (view["receipt"]["sandbox"], view["result"]["proof"]["grade"]) == ("srt", "proven")
    assert "cents + 0.5" in (project / "prices.py").read_text()
    assert (project / "seen").read_text() == ""
    assert "; srt; " in bench.relay("status")


def test_a_reviewing_codex_only_reads_and_may_cite_a_real_path(
    as_on_a_mac, bench, model, tmp_path, monkeypatch
):
    (folder := tmp_path / "review").mkdir()
    monkeypatch.setattr(agent_transport, "tempfile", SimpleNamespace(mkdtemp=lambda prefix: folder))
    write(bench.project, {"pay.py": "def add(a, b):\n    return a - b\n"})
    cited = finding()
    cited["evidence"]["file"] = f"{folder}/files/pay.py"
    server = model(
        agent=[runs("cat pay.py; touch new 2> /dev/null || echo refused"), reviews(cited)]
    )

    run = bench.finish(bench.ask(files=["pay.py"], transport="codex"))

    assert (run.result.findings[0].evidence_status, run.result.caveats) == ("verified", ())
    output = server.requests[-1]["body"]["input"][-1]["output"]
    assert "return a - b" in output
    assert output.endswith("refused\n")


@pytest.fixture
def seatbelt(srt, sandbox_spec, tmp_path, monkeypatch):
    """Returns the profile that the real library writes when it takes this machine for a Mac."""
    preload = "data:text/javascript,Object.defineProperty(process,'platform',{value:'darwin'})"
    node = (
        write(tmp_path, {"node": f'#!/bin/sh\nexec {srt.node} --import "{preload}" "$@"'}) / "node"
    )
    node.chmod(0o755)
    monkeypatch.setattr(system, "MACOS", True)

    def profile(*, open_loopback=False, **changes):
        given = replace(sandbox_spec, **changes)
        rules = policy.build(given, given.readable, [given.copy], open_loopback=open_loopback)
        argv = replace(srt, node=str(node))._wrap(given, rules, "true", tmp_path)
        assert not [word for word in argv if re.match(r"(?i)\w*proxy=", word)]
        return re.sub(r"\s+", " ", argv[argv.index("/usr/bin/sandbox-exec") + 2])

    return profile


def test_the_profile_for_macos_opens_only_what_was_asked(seatbelt, sandbox_spec, tmp_path):
    def paths(rule):
        return {
            p for found in re.findall(rf"\({rule} (.*?)\(with", closed) for p in found.split('"')
        }

    write(tmp_path, {"dotfiles/bin/tool": ""})
    (link := tmp_path / "current").symlink_to("dotfiles")
    closed, copy = seatbelt(ports=[4567], readable=[link / "bin"]), sandbox_spec.copy
    shown = {path for path in paths(r"allow file-read\*") if path.startswith(str(tmp_path))}
    assert shown == {str(copy), str(link), f"{tmp_path}/dotfiles/bin"}
    assert re.findall(r'\(allow network\S* \(\w+ ip "(.*?)"', closed) == ["localhost:4567"]
    assert set(re.findall(r"unix-socket \((.*?)\)", closed)) == {f'subpath "{copy}"'}
    assert {"/tmp", "/home"} <= paths(r"deny file-read\*")
    assert str(copy) in paths(r"allow file-write\*")
    assert str(copy) in paths("deny file-write-unlink file-write-create")
    assert "/tmp/claude" in paths(r"deny file-write\*")
    assert "(allow network*)" not in closed
    assert "trustd" not in closed
    assert "(allow network*)" in seatbelt(network=True)
    assert '(remote ip "localhost:*")' in seatbelt(open_loopback=True)


@pytest.mark.parametrize(
    ("manifest", "library", "problem"),
    [
        (None, "", "not a link into @anthropic-ai/sandbox-runtime. Set RELAY_SRT_BIN"),
        ("0.0.9", "", "older than 0.0.84. Install it with `npm install -g"),
        ("1.0.0", "throw Error('broken')", "could not start: broken"),
        ("1.0.0", "wrap = command => `false`", "could not start"),
        (
            "1.0.0",
            "wrap = command => `bash -c '${command.replaceAll(`'`, `'\"'\"'`)}'`",
            "open ../outside",
        ),
    ],
)
def test_a_runtime_that_would_not_confine_is_refused(tmp_path, manifest, library, problem):
    stand_in = f"""let wrap; {library}
        export const SandboxRuntimeConfigSchema = {{ parse: policy => policy }}
        export const SandboxManager = {{ updateConfig() {{}}, wrapWithSandbox: wrap }}"""
    package = {"name": runtime.PACKAGE, "version": manifest, "type": "module"}
    write(
        tmp_path, {"package.json": json.dumps(package), "dist/index.js": stand_in, "dist/srt": ""}
    )
    (tmp_path / "dist/srt").chmod(0o755)
    with pytest.raises(Unavailable, match=re.escape(problem)):
        runtime.find(str(tmp_path / "dist/srt"))
