"""Test-compiles a schema's grammar in a child process that gives up after a set processor time.

llguidance's own limits miss some schemas, which then take minutes and gigabytes. A thread could not be
stopped, and a process can. The child runs this file as a script, so the file imports nothing of the project.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

_POLL_S = 0.01


class SchemaTrials:
    """The parent's side. Its child starts with the first trial, and runs one trial at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def run(self, grammar: str, limit_s: float) -> str | None:
        """Blocks, and returns llguidance's error, "" if there is none, or None if the time ran out.

        Raises ValueError if the child died.
        """
        with self._lock:
            try:
                error: str | None = json.loads(self._exchange(json.dumps([grammar, limit_s])))
            except (BrokenPipeError, ValueError):
                self._stop()
                raise ValueError("the schema's compiler crashed; try a simpler schema") from None
            if error is None:
                self._stop()
            return error

    def _exchange(self, line: str) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self._stop()
            self._child = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # where llguidance prints its panics
            )
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(f"{line}\n".encode())
        self._child.stdin.flush()
        return self._child.stdout.readline()

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:  # closes its pipes and waits for it
                child.kill()


def _serve_trials() -> None:
    """The child's side. It answers each line of its input, which ends when the parent does."""
    from llguidance import LLMatcher, LLTokenizer

    tokenizer = LLTokenizer("byte")

    def compile_grammar(grammar: str) -> str:
        if error := LLMatcher.validate_grammar(grammar):
            return error
        LLMatcher(
            tokenizer, grammar, log_level=0
        ).compute_bitmask()  # the engine will do this too, so time it
        return ""

    compiler = ThreadPoolExecutor(1)
    for line in sys.stdin:
        grammar, limit_s = json.loads(line)
        deadline = time.process_time() + limit_s
        trial = compiler.submit(compile_grammar, grammar)
        while not wait([trial], _POLL_S).done:
            if time.process_time() > deadline:
                try:
                    print(json.dumps(None), flush=True)
                finally:
                    os._exit(1)  # a normal exit would wait for the thread
        print(json.dumps(trial.result()), flush=True)


if __name__ == "__main__":
    _serve_trials()
