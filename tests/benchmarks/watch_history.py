"""Times Watch's routes on a long history, beside the same routes on a hundredth of it."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from relay.base.settings import Settings
from relay.client import Client
from relay.worker.features import create_engine
from relay.workflows.listing import Filter
from relay_web.watch.app import create
from tests.support.machine import Machine
from tests.support.things import repository

ROUNDS = 25
SIZES = (1000, 100_000)
# Copies of one real workflow, each with ten of its events and an answered Attention.
HISTORY = """
CREATE TEMP TABLE made AS SELECT 'W-' || n AS id, n FROM generate_series(1, {size}) n;
INSERT INTO owners (id, cursor) SELECT id, 10 FROM made;
INSERT INTO workflows (
    run_id, task_id, title, status, terms, state, receipt, created_at,
    project, person, grade, search_text, search_files, inbox, cleared
)
    SELECT id, id, title, CASE WHEN n <= 100 THEN 'FAILED' ELSE status END, terms, state, receipt,
        to_timestamp(1e9 + n), 'project-' || mod(n, 3), person, grade,
        lower(id) || repeat(' a word or two', 10), 'src/file_' || n || '.py',
        'ready', CASE WHEN n > 20 THEN 'applied' END
    FROM made, workflows WHERE run_id = '{model}';
INSERT INTO events (owner, cursor, type, lane, source, attempt_id, idempotency_key, payload)
    SELECT id, cursor, type, lane, source, attempt_id, idempotency_key, payload
    FROM made, events WHERE owner = '{model}' AND cursor <= 10;
INSERT INTO attention (attention_id, run_id, type, message, next_steps, resolved_at)
    SELECT id, id, 'DECISION', 'Well?', '{{}}', CASE WHEN n > 5 THEN now() END FROM made;
ANALYZE
"""
COMMANDS = {
    "relay status": lambda client: client.status(20),
    "relay inbox --all": lambda client: client.inbox(),
    "relay list --project project-1": lambda client: client.workflows(Filter(project="project-1")),
    "relay list --all file_500.py": lambda client: client.workflows(Filter(search="file_500.py")),
}
PATHS = (
    "/",
    "/workflows",
    f"/workflows?after={(10**9 + 500) * 10**6}.W-500",
    "/workflows?state=FAILED",
    "/workflows/W-500/events",
    "/ui/workflows/W-500",
    "/metrics",
    *COMMANDS,
)


def measure(folder, stack):
    project, clients, relays = repository(folder / "project", {"a.txt": "a\n"}), {}, {}
    for size in SIZES:
        machine = Machine(folder / str(size))
        stack.callback(machine.relay, "down")
        view = machine.json("run", "Nothing", "--command", "true", "--check", "true", cwd=project)
        urls = machine.json("runtime", "env")
        with psycopg.connect(urls["RELAY_DATABASE_URL"]) as connection:
            connection.execute(HISTORY.format(size=size, model=view["workflow"]["run_id"]))
        engine = create_engine(Settings.load({**machine.variables, **urls}))
        clients[size] = create(stack.enter_context(closing(engine))).test_client()
        relays[size] = Client(engine, None)
    seconds = defaultdict(list)
    for path in PATHS * ROUNDS:
        for size, client in clients.items():
            started = time.perf_counter()
            if path in COMMANDS:
                assert COMMANDS[path](relays[size])
            else:
                assert client.get(path).status_code == 200
            seconds[path, size].append(time.perf_counter() - started)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        seconds = measure(Path(folder), stack)
    for path in PATHS:
        short, long = (1000 * statistics.median(seconds[path, size]) for size in SIZES)
        print(f"{path:44} {short:5.1f} ms {long:5.1f} ms  x{long / short:.2f}")


if __name__ == "__main__":
    main()
