"""A stand-in for the `oracle` command. `stand_in` sets one up; run as a script, this is it."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

VERSION = "0.21.2"


def stand_in(folder, answer="An answer.", *, exit_code=0, hang=None):
    """The variables that point Relay at it. `answer=None` writes no file; `hang` is a marker."""
    folder.mkdir(parents=True, exist_ok=True)
    plan = {"answer": answer, "exit_code": exit_code, "hang": hang}
    (folder / "plan.json").write_text(json.dumps(plan))
    return {"GPT_CONTROL_ORACLE": shlex.join([sys.executable, "-IS", __file__, str(folder)])}


def calls(folder):
    """Each has `argv`; one that asked also has `prompt`, `files`, `folder` and `variables`."""
    log = folder / "calls.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def parse(argv):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--engine", choices=["api", "browser"], required=True)
    parser.add_argument("--file", action="append", default=[])
    parser.add_argument("--max-file-size-bytes", type=int, default=2**20)
    for name in ("--prompt", "--model", "--write-output", "--timeout", "--browser-timeout"):
        parser.add_argument(name)
    for name in ("--wait", "--force", "--no-notify"):
        parser.add_argument(name, action="store_true")
    return parser.parse_args(argv)


def read_files(options):
    files = {}
    for name in (part.strip() for value in options.file for part in value.split(",")):
        for path in Path().glob(name) if re.search(r"[*?\[]", name) else [Path(name)]:
            if path.stat().st_size > options.max_file_size_bytes:
                sys.exit(f"{path} is too large")
            files[str(path)] = path.read_text()
    return files


def main(folder, argv):
    def log(**more):
        with (folder / "calls.jsonl").open("a") as file:
            print(json.dumps({"argv": argv, **more}), file=file)

    if argv == ["--version"]:
        log()
        print(VERSION)
        return 0
    plan, options = json.loads((folder / "plan.json").read_text()), parse(argv)
    prompt = sys.stdin.read() if options.prompt == "-" else options.prompt
    log(prompt=prompt, files=read_files(options), folder=os.getcwd(), variables=dict(os.environ))
    print("A banner, a tip and a cost.")
    if plan["hang"]:
        subprocess.run(["sleep", plan["hang"]])
    if options.wait and plan["answer"] is not None:
        Path(options.write_output).write_text(plan["answer"] + "\n")
    if plan["exit_code"]:
        print("ERROR: The provider refused.")
    return plan["exit_code"]


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
