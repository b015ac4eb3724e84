"""The memory and the CPU of a stack that has run a task, and has nothing more to do."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.machine import Machine
from tests.support.things import repository

SETTLE_SECONDS, SECONDS = 30, 60
TASK = ("run", "Add a line", "--command", "echo b >> a.txt", "--check", "true")


def cpu_seconds(process):
    """By the scheduler's count, as clock ticks are too coarse, with children that have ended."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    times = process.cpu_times()
    own = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9
    return own + times.children_user + times.children_system


def part(process):
    arguments = " ".join(process.cmdline())
    names = ("supervisor", "relay_tasks runner", "relay_tasks control", "postgres")
    return next((name for name in names if name in arguments), "redis")


def measure(machine):
    """Each part's proportional set in bytes, and its share of one core."""
    memory, cpu = Counter(), Counter()
    before = {p: cpu_seconds(p) for p in map(psutil.Process, machine.stack())}
    time.sleep(SECONDS)
    for process in map(psutil.Process, machine.stack()):
        cpu[part(process)] += (cpu_seconds(process) - before.get(process, 0)) / SECONDS
        memory[part(process)] += process.memory_full_info().pss
    return memory, cpu


def main():
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder, "machine"), RELAY_LEASE_SECONDS="")
        try:
            for command in ("up", "down", "up"):  # the first start also loads the migrations
                machine.relay(command)
            machine.relay(*TASK, cwd=repository(Path(folder, "project"), {"a.txt": "a\n"}))
            time.sleep(SETTLE_SECONDS)
            memory, cpu = measure(machine)
        finally:
            machine.relay("down")
    for name in memory:
        print(f"{name:20} {memory[name] / 1e6:4.0f} MB  {cpu[name]:.2%}")
    print(f"{'An idle stack':20} {memory.total() / 1e6:4.0f} MB  {cpu.total():.2%} of a core")


if __name__ == "__main__":
    main()
