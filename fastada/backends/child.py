"""Compile kernels into the cache in a child process, which ends when its parent does.

A thread of the parent takes the cache's lock, starts this module as a program, and waits for it.
The child reads recipes from a pipe, and exits when they are built or the pipe is closed.
"""

import atexit
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread

from fastada.backends import disk, stamps
from fastada.backends.stamps import Recipe

# A script that ends sooner than this would gain nothing, and its first call keeps the core.
DELAY_SECONDS = 0.25


class _Supervisor:
    """One process's requests, and the child that serves them."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.thread: Thread | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.asked: set[Recipe] = set()
        self._waiting: list[Recipe] = []
        self._is_closed = False

    def request(self, recipes: Iterable[Recipe]) -> None:
        with self.lock:
            self._waiting += [recipe for recipe in recipes if recipe not in self.asked]
            self.asked.update(self._waiting)
            if self._waiting and not self.thread:
                self.thread = Thread(target=self._serve, name="fastada compiler", daemon=True)
                with suppress(RuntimeError):  # Python is exiting, or may have no more threads.
                    self.thread.start()

    def _serve(self) -> None:
        import fcntl

        time.sleep(DELAY_SECONDS)
        # If the cache cannot be written or no process started, nothing more is tried.
        with suppress(OSError):
            while True:
                disk.root().mkdir(mode=0o700, parents=True, exist_ok=True)
                with (disk.root() / "compiler.lock").open("ab") as file:
                    fcntl.lockf(file, fcntl.LOCK_EX)  # Unlike `flock`, no fork inherits it.
                    self._run_child()
                with self.lock:
                    if not self._waiting:
                        self.thread = None
                        return

    def _run_child(self) -> None:
        with self.lock:
            recipes, self._waiting = self._waiting, []
        recipes = [recipe for recipe in recipes if not stamps.is_cached(recipe)]
        message = pickle.dumps(recipes)
        with self.lock:  # A fork waits for this, and so knows of every pipe that it inherits.
            if self._is_closed or not recipes:
                return
            self.process = process = _start()
        with process:
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.write(message)
            process.wait()
        self.process = None

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
        if process := self.process:
            process.kill()
            process.wait()

    def disown(self) -> None:
        """In a fork, let go of the parent's child. The open pipe would keep it alive."""
        if (process := self.process) and process.stdin:
            process.stdin.close()
            process.returncode = 0


def _start() -> subprocess.Popen[bytes]:
    # The same fastada and the same cache, wherever the parent found them.
    path = os.pathsep.join([str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)])
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": path, "FASTADA_CACHE_DIR": str(disk.root().absolute())},
        start_new_session=True,  # Ctrl-C, or a notebook's interrupt, is for the parent's work.
    )


def request(recipes: Iterable[Recipe]) -> None:
    """Have each of these built, if it has not been asked for before."""
    # In a frozen or embedding program, `sys.executable` would start that program again.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if os.name == "posix" and is_python and not getattr(sys, "frozen", False):
        _supervisor.request(recipes)


def is_building(recipes: Iterable[Recipe]) -> bool:
    """Whether any of these has been asked for, and may yet be built."""
    thread, asked = _supervisor.thread, _supervisor.asked
    is_due = any(recipe in asked and not stamps.is_cached(recipe) for recipe in recipes)
    return is_due and thread is not None and thread.is_alive()


def _after_fork() -> None:
    global _supervisor
    _supervisor.disown()
    _supervisor = _Supervisor()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _main() -> None:
    recipes = pickle.load(sys.stdin.buffer)
    Thread(target=_exit_with_parent, daemon=True).start()
    for build, *arguments in recipes:
        build(*arguments)


_supervisor = _Supervisor()
atexit.register(lambda: _supervisor.close())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _supervisor.lock.acquire(),
        after_in_parent=lambda: _supervisor.lock.release(),
        after_in_child=_after_fork,
    )

if __name__ == "__main__":
    _main()
