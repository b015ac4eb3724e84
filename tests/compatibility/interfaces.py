"""Prints what the installed Relay offers to other programs, one `item :: fact` on each line.

It runs against every release, so it names no module or class inside Relay, and imports nothing from
the tests. It starts a stack of its own, with an empty environment and a scripted model.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import json
import multiprocessing
import os
import pkgutil
import re
import runpy
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import typing
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import anyio
import celery.beat
import celery.worker
import click
import codex_cli_bin
import flask
import gunicorn.app.base
import mcp
import pydantic

import relay

PACKAGES = ("relay", "relay_tasks", "relay_web")
SCRIPTS = distribution("gpt-relay").entry_points.select(group="console_scripts")
LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength")
LIMITS += ("minItems", "maxItems", "pattern")
INTERNAL_VARIABLES = {"RELAY_START", "RELAY_GATEWAY_TOKEN"}
# From docs/reference/python.md. What other methods of the client return is Relay's own business.
DOCUMENTED_RESULTS = {"wait", "verify", "submit", "submit_panel", "get", "cancel"}
DOCUMENTED_REVIEW_CALLS = ("submit", "submit_panel", "get", "wait", "cancel", "close")
PATIENCE = 120

facts = set()


def note(item, *said):
    facts.update(f"{item} :: {fact}" for fact in ("exists", *said))


def note_default(item, value):
    if isinstance(value, str | int | float):
        note(item, f"defaults to {json.dumps(value)}")


# Commands.


def describe_commands():
    for script in SCRIPTS:
        note(f"script {script.name}")
    root = click_command(SCRIPTS["relay"].load())
    describe_command("command relay", root)
    if click_command(SCRIPTS["gpt-relay"].load()) is root:
        note("script gpt-relay", "is the same as relay")
    web = click_command(lambda: runpy.run_module("relay_web", run_name="__main__"))
    describe_command("command python -m relay_web", web)


def click_command(program):
    """The command that `program` would run."""
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        program()
    return main.call_args.args[0]


def describe_command(item, command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    note(item)
    position = 0
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            position += 1
            names = [f"argument {position}"]
            label = re.sub(r"[\[\].]", "", parameter.human_readable_name)
            note(f"{item} {names[0]}", *(f"is {word}" for word in label.split("|")))
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        if parameter.required:
            note(item, f"requires {names[0]}")
        for name in names:
            describe_parameter(f"{item} {name}", parameter)
    if isinstance(command, click.Group):
        if command.invoke_without_command:
            note(item, "runs without a subcommand")
        for name in command.list_commands(context):
            describe_command(f"{item} {name}", command.get_command(context, name), context)


def describe_parameter(item, parameter):
    if getattr(parameter, "is_flag", False):
        return note(item, "takes no value")
    kind = parameter.type
    if isinstance(kind, click.Choice):
        note(item, *(f"accepts {json.dumps(c)}" for c in kind.to_info_dict()["choices"]))
    else:
        note(item, "accepts integer" if "integer" in kind.name else "accepts string")
    for limit, name in (("minimum", "min"), ("maximum", "max")):
        if (bound := getattr(kind, name, None)) is not None:
            note(item, f"limit {limit} {bound}")
    if parameter.multiple or parameter.nargs == -1:
        note(item, "repeats")
    return note_default(item, parameter.default)


def describe_agent_workflow():
    """It has a parser of its own, so read its help, and the options that a refusal lists."""
    usage = run("agent-workflow help")[1].split("Usage:")[1].split("\n\n")[0]
    for entry in usage.split("agent-workflow ")[1:]:
        if not (name := re.match(r"[a-z ]*", entry)[0].strip()):
            continue
        item, flags = f"command agent-workflow {name}", re.findall(r"--[\w-]+", entry)
        if "--target" in flags:
            refusal = run(f"agent-workflow {name} --unknown")[2]
            flags = set(re.findall(r"--[\w-]+", refusal)) - {"--unknown"}
        required = re.findall(r"--[\w-]+", re.sub(r"\[.*?\]", "", entry))
        note(item, *(f"requires {flag}" for flag in required))
        for flag in flags:
            note(f"{item} {flag}")
        for flag, choices in re.findall(r"(--[\w-]+) (\w+(?:\|\w+)+)", entry):
            note(f"{item} {flag}", *(f'accepts "{choice}"' for choice in choices.split("|")))
    make_project("handoff")
    task = "docs/agent-tasks/ACTIVE_TASK.json"
    for words in (
        *("", "help", "--help", "-h", "--version", "-v", "unknown"),
        *("install .", "uninstall .", "install"),
        "task create --mode IMPLEMENT --objective Fix --validate true --accept Done --allow a.txt",
        *(f"validate task {task}", "validate result a.txt --stamp", "doctor --json"),
        *("status --json", f"validate handoff --task {task} --result a.txt --json"),
    ):
        observe(f"agent-workflow {words}".strip())


# Settings, and JSON schemas.


def describe_settings():
    [settings] = (model for model in classes(pydantic.BaseModel) if model.__name__ == "Settings")
    schema = settings.model_json_schema()
    describe_schema("environment", schema, schema, defaults=False)
    # Those that are read elsewhere, such as the browser transports', are found by their spelling.
    for module in modules():
        for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
            text = str(node.value) if isinstance(node, ast.Constant) else ""
            if re.fullmatch(r"(RELAY|GPT)(_[A-Z]+)+", text) and text not in INTERNAL_VARIABLES:
                note(f"environment.{text}")
    for model in classes(pydantic.BaseModel):
        if {"checks", "mounts", "accept_on_checks"} <= model.model_fields.keys():
            schema = model.model_json_schema()
            describe_schema("relay.toml", schema, schema)


def describe_schema(item, schema, root, defaults=True):
    describe = functools.partial(describe_schema, root=root, defaults=defaults)
    note(item, *(f"requires {name}" for name in schema.get("required", ())))
    note(item, *(f"limit {name} {schema[name]}" for name in LIMITS if name in schema))
    if defaults:
        note_default(item, schema.get("default"))
    if "$ref" in schema:
        describe(item, root["$defs"][schema["$ref"].rpartition("/")[2]])
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        note(item, *(f"accepts {json.dumps(choice)}" for choice in choices))
    elif "type" in schema:
        note(item, f"accepts {schema['type']}")
    for alternative in schema.get("anyOf", ()):
        describe(item, alternative)
    for name, inner in schema.get("properties", {}).items():
        describe(f"{item}.{name}", inner)
    for key, mark in (("items", "[]"), ("propertyNames", " key"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            describe(item + mark, schema[key])


@functools.cache
def modules():
    found = [importlib.import_module(name) for name in PACKAGES]
    for package in found[:]:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not re.search(r"__main__|\.migrations\.", module.name):
                found.append(importlib.import_module(module.name))
    return found


def classes(base=object):
    members = (member for module in modules() for member in vars(module).values())
    return {member for member in members if is_own_class(member) and issubclass(member, base)}


def is_own_class(value):
    return inspect.isclass(value) and value.__module__.partition(".")[0] in PACKAGES


# The Python API.


def describe_python():
    note("python relay.__version__", f"is a {type(relay.__version__).__name__}")
    for name in relay.__all__:
        if inspect.isfunction(exported := getattr(relay, name)):
            describe_call(f"python relay.{name}", exported)
        else:
            describe_class(f"python relay.{name}", exported, exported=True)
    for error in classes(relay.RelayError):
        note("python relay.RelayError.code", f"can be {json.dumps(error.code)}")
    with relay.Client.connect() as client:
        for name in public(vars(client)):
            note(f"python relay.Client.{name}")
        for name in DOCUMENTED_REVIEW_CALLS:
            if method := getattr(client.reviews, name, None):
                describe_call(f"python relay.Client.reviews.{name}", method)


def describe_class(item, kind, exported=False):
    """Methods count only for an exported class; of the others, programs read the data."""
    note(item)
    if issubclass(kind, enum.Enum):
        note(item, *(f"has {member.name} = {json.dumps(member.value)}" for member in kind))
    for base in (str, Exception, pydantic.BaseModel):
        if issubclass(kind, base):
            note(item, f"is a {base.__name__}")
    fields = {}
    if issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
        if kind in (relay.Ask, relay.Options):
            schema = kind.model_json_schema()
            describe_schema(item, schema, schema)
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: hints(kind)[field.name] for field in dataclasses.fields(kind)}
        if exported:
            describe_call(item, kind)
    for name in public(fields):
        describe_type(f"{item}.{name}", fields[name])
    own = {name for base in kind.__mro__ if is_own_class(base) for name in public(vars(base))}
    for name in own - fields.keys() - {"model_config"}:
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property):
            describe_type(f"{item}.{name}", hints(member.fget).get("return"))
        elif exported and (inspect.isfunction(member) or isinstance(member, classmethod)):
            describe_call(f"{item}.{name}", getattr(kind, name))
        elif exported:
            note(f"{item}.{name}")


def describe_type(item, annotation):
    note(item)
    if is_own_class(annotation):
        exported = [name for name in relay.__all__ if getattr(relay, name) is annotation]
        note(item, f"is a relay.{exported[0]}") if exported else describe_class(item, annotation)
    elif annotation in (str, bytes, int, float, bool):
        note(item, f"is a {annotation.__name__}")
    many = typing.get_origin(annotation) in (list, tuple, set, frozenset, dict)
    for inner in typing.get_args(annotation):
        describe_type(f"{item}[]" if many else item, inner)


def describe_call(item, function):
    note(item)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            note(item, f"takes any {parameter.kind.description} arguments")
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            note(item, f"takes {parameter.name} at position {position}")
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            note(item, f"takes {parameter.name} by name")
        if parameter.default is parameter.empty:
            note(item, f"requires {parameter.name}")
        note_default(f"{item}({parameter.name})", parameter.default)
    if function.__name__ in DOCUMENTED_RESULTS and item != "python relay.Client.submit":
        describe_type(f"{item}()", hints(function).get("return"))


def hints(owner):
    """With the names that a module imports only for the type checker."""
    names = {kind.__name__: kind for kind in classes()} | vars(sys.modules[owner.__module__])
    return typing.get_type_hints(owner, names)


def public(names):
    return [name for name in names if not name.startswith("_")]


# Services. Each starts as it does for a user, and is stopped just before it would serve.


def describe_services():
    for words in ("watch --allow-remote", "ingress --host 127.0.0.1 --port 0 --max-bytes 1000"):
        describe_service("relay_web", words, gunicorn.app.base.BaseApplication, "run", web_facts)
    for role in ("control", "runner"):
        describe_service("relay_tasks", role, celery.worker.WorkController, "start", worker_facts)
    describe_service("relay_tasks", "beat", celery.beat.Service, "start", beat_facts)


def describe_service(package, words, framework, method, describe):
    role, servers = words.split()[0], json.loads(run("relay runtime env --json")[1])

    def report(server, *_, **__):
        facts.clear()
        note(f"service python -m {package} {role}")
        describe(role, server)
        print("", *facts, sep="\n", flush=True)
        os._exit(0)

    def serve():
        os.environ.update(servers, RELAY_WATCH_TOKEN="dummy-token")
        with mock.patch.object(framework, method, report):
            runpy.run_module(package, run_name="__main__")

    code, output, errors = run(f"{package} {words}", serve)
    assert code == 0, f"python -m {package} {words} failed: {errors}"
    facts.update(line for line in output.splitlines() if " :: " in line)


def web_facts(role, server):
    create = flask.Flask.__init__
    with mock.patch.object(flask.Flask, "__init__", autospec=True, side_effect=create) as created:
        server.load()
    app = created.call_args.args[0]
    for rule in app.url_map.iter_rules():
        path = re.sub(r"<.*?>", "*", rule.rule)
        note(f"route {role} {path}", *(f"answers {m}" for m in rule.methods - {"OPTIONS"}))
    text = app.test_client().get("/metrics", auth=("user", "dummy-token")).text
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE):
        labels = re.findall(r'(\w+)="', "".join(re.findall(rf"\n{name}{{.*", text)))
        note(f"metric {name}", f"is a {kind}", *(f"has the label {label}" for label in labels))


def beat_facts(role, service):
    note(f"celery {role}", *(f"runs {e['task']}" for e in service.app.conf.beat_schedule.values()))


def worker_facts(role, worker):
    item = f"celery {role}"
    note(item, f"is of the app {worker.app.main}")
    note(item, f"prefixes keys with {worker.app.conf.broker_transport_options['global_keyprefix']}")
    note(item, *(f"runs {name}" for name in worker.app.tasks if not name.startswith("celery.")))
    for queue in worker.app.amqp.queues.consume_from:
        note(item, "consumes " + re.sub(r"\..*", ".*", queue))


# Exit codes and JSON, from real work.


def describe_work():
    make_project("project")
    task = "Fix --command 'echo new > a.txt' --check 'grep -q new a.txt' --deliver patch"
    review = "--transport responses --api-confirmed"
    for words in ("doctor", "doctor codex"):  # what they find depends on the machine
        note_fields(f"result relay {words}", json.loads(run(f"relay {words} --json")[1]))
    done = act("run (completed)", f"run {task}")["workflow"]["run_id"]
    for name in ("diff", "apply", "verify"):
        act(name, f"{name} {done}")
    act("verify (unknown id)", "verify W-unknown")
    observe("relay run --unknown")

    def waiting():
        view = act("run (waiting)", f"run {task} --needs network")
        return view["workflow"]["run_id"], view["attention"][0]["attention_id"]

    run_id, attention = waiting()
    act("approval deny", f"approval deny {attention}")
    act("watch --follow (failed)", f"watch {run_id} --follow")
    run_id, _ = waiting()
    act("signal", f"signal {run_id} deny")
    slow = "Wait --command 'sleep 100' --check true"
    run_id = act("run --detach", f"run {slow} --detach", depth=2)["workflow"]["run_id"]
    code = run(f"relay watch {run_id} --follow", interrupt=True)[0]
    note("result relay watch --follow (Ctrl-C)", f"exits with {code}")
    for verb in ("pause", "resume", "cancel"):
        act(f"workflow {verb}", f"workflow {verb} {run_id}")
    run_id, attention = waiting()
    act("approval grant", f"approval grant {attention}")
    run(f"relay workflow cancel {run_id}")
    failing = "Fail --command 'echo bad > a.txt' --check false --max-attempts 1"
    view = act("run (out of attempts)", f"run {failing}")
    act("human reply", f"human reply {view['attention'][0]['attention_id']} --text reject")

    reviewed = act("review", f"review a.txt {review}")
    act("review --dry-run", f"review a.txt {review} --dry-run")
    act("review --fail-on", f"review a.txt {review} --fail-on low", depth=0)
    act("chat", f"chat Hello {review}")
    act("conversation cancel", f"conversation cancel {reviewed['runId']}")
    act("conversation close", f"conversation close {reviewed['conversationId']}")
    act("schedule add", f"schedule add nightly {task} --every 100d")
    act("source add-git", f"source add-git commits . {task}")
    act("source add-github", "source add-github hooks --secret-env HOOK_SECRET")
    act("source add-file", "source add-file contract task.json")
    act("notify add", "notify add log --file ../notices.txt")
    act("workspace add", f"workspace add mirror --git {Path.cwd()}")
    act("schedule run", "schedule run nightly", depth=2)
    for words in (
        *(f"schedule {verb} nightly" for verb in ("disable", "enable", "remove")),
        *(f"source {verb} commits" for verb in ("disable", "enable", "remove")),
        *("notify test log", "notify remove log", "workspace remove mirror", "runner list"),
        *("prune", "init", "runtime init", "runtime env", "task validate-vnext a.txt"),
    ):
        act(words, words)
    anyio.run(describe_mcp, done, waiting()[0])


async def describe_mcp(completed, waiting):
    program = str(Path(sys.executable).with_name("gpt-control-mcp"))
    async with mcp.Client(mcp.StdioServerParameters(command=program, env={**os.environ})) as client:
        for tool in (await client.list_tools()).tools:
            describe_schema(f"mcp {tool.name}", tool.input_schema, tool.input_schema)

        async def call(tool, depth=99, **arguments):
            answer = await client.call_tool(tool, arguments)
            assert not answer.is_error, f"{tool} failed: {answer.content}"
            item = f"result mcp {tool} {arguments.get('action', '')}".strip()
            note_fields(item, answer.structured_content, depth)
            return answer.structured_content

        ask = {"files": ["a.txt"], "transport": "responses", "api_confirmed": True}
        await call("gpt_chat", prompt="Hello", **ask)
        reviewed = await call("gpt_consult", question="Is it right?", **ask)
        await call("gpt_run", action="result", run_id=reviewed["runId"])
        await call("gpt_run_cancel", run_id=reviewed["runId"])
        await call("gpt_conversation_close", conversation_id=reviewed["conversationId"])
        await call("gpt_diagnose", depth=1)
        await call("relay_workflow", action="status", run_id=completed)
        await call("relay_workflow", action="diff", run_id=completed)
        await call("relay_workflow", action="wait", run_id=waiting)
        await call("relay_workflow_cancel", run_id=waiting)
        started = await call("relay_delegate", 1, objective="Fix", checks=["true"], wait=False)
        await client.call_tool("relay_workflow_cancel", {"run_id": started["run_id"]})


def act(name, words, depth=99):
    """`depth` leaves out the fields that depend on how far the work has come."""
    return observe(f"relay {words} --json", f"relay {name}", depth)


def observe(line, name=None, depth=99):
    code, output, errors = run(line)
    item = f"result {name or line}"
    note(item, f"exits with {code}")
    if "--json" not in line:
        return None
    assert output, f"{line} printed no JSON: {errors}"
    note_fields(item, document := json.loads(output), depth)
    return document


def note_fields(item, value, depth=99, path=""):
    if isinstance(value, list):
        for entry in value:
            note_fields(item, entry, depth, f"{path}[]")
    elif isinstance(value, dict) and depth and not path.startswith(".events[]."):
        for key, inner in value.items():
            note(item, f"has {path}.{key}")
            note_fields(item, inner, depth - 1, f"{path}.{key}")


def run(line, program=None, interrupt=False):
    """A program's exit code, stdout and stderr. A fork saves importing Relay for each."""
    words = shlex.split(line)
    with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as errors:

        def start():
            os.dup2(output.fileno(), 1)
            os.dup2(errors.fileno(), 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.argv = words
            (program or SCRIPTS[words[0]].load())()

        child = multiprocessing.get_context("fork").Process(target=start)
        child.start()
        if interrupt:
            while child.is_alive() and not os.path.getsize(output.name):
                time.sleep(0.02)
            os.kill(child.pid, signal.SIGINT)
        child.join(PATIENCE)
        child.kill()
        return child.exitcode, Path(output.name).read_text(), Path(errors.name).read_text()


def make_project(name):
    (folder := Path.home() / name).mkdir()
    os.chdir(folder)
    Path("a.txt").write_text("old\n")
    identity = "-c user.name=Test -c user.email=test@example.com"
    for words in ("init -q -b main", "add -A", f"{identity} commit -qm Start"):
        subprocess.run(["git", *words.split()], check=True)


class Model(BaseHTTPRequestHandler):
    """Answers each request to the Responses API with the same review."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        evidence = {"file": "a.txt", "lineStart": 1, "lineEnd": 1, "quote": "new"}
        finding = {"severity": "high", "claim": "Wrong.", "remediation": "Fix.", "confidence": 0.9}
        review = {"verdict": "request_changes", "summary": "One fault.", "openQuestions": []}
        text = json.dumps({**review, "findings": [{**finding, "evidence": evidence}]})
        content = [{"type": "output_text", "text": text, "annotations": []}]
        response = {
            "id": "resp_1",
            "model": "scripted",
            "status": "completed",
            "output": [{"type": "message", "role": "assistant", "content": content}],
            "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


@contextmanager
def fresh_machine():
    with (
        tempfile.TemporaryDirectory() as home,
        ThreadingHTTPServer(("127.0.0.1", 0), Model) as model,
    ):
        threading.Thread(target=model.serve_forever, daemon=True).start()
        os.environ.clear()
        os.environ.update(
            HOME=home,
            PATH="/usr/local/bin:/usr/bin:/bin",
            RELAY_HOME=f"{home}/relay",
            RELAY_CODEX_BIN=str(codex_cli_bin.bundled_codex_path()),
            RELAY_DECIDER="rules",
            RELAY_WATCH_PORT="0",
            RELAY_MCP_WAIT_SECONDS=str(PATIENCE),
            OPENAI_API_KEY="dummy-key-4f1c9a7e2b",
            OPENAI_BASE_URL=f"http://127.0.0.1:{model.server_port}/v1",
            ANTHROPIC_BASE_URL=f"http://127.0.0.1:{model.server_port}",
            HOOK_SECRET="dummy-secret-4f1c9a7e2b",
        )
        os.chdir(home)
        try:
            act("up", "up")
            yield
        finally:
            act("down", "down")


if __name__ == "__main__":
    modules()
    describe_commands()
    describe_settings()
    with fresh_machine():
        describe_agent_workflow()
        describe_work()
        describe_services()
        describe_python()
    print(*sorted(facts), sep="\n")
