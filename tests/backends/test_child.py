"""The life of the process that compiles in the background, and the notice when none does."""

import fcntl
import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from fastada.backends import child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes in /proc")

# Stands in for a compilation that lasts as long as the test needs.
RECIPES = """
import os, pathlib, time
from fastada.backends.tiers import tiered

@tiered
def slow():
    print("Nobody should see this.", flush=True)
    with open("started", "a") as file:
        print(os.getpid(), file=file)
    while not pathlib.Path("finish").exists():
        time.sleep(0.01)
"""
ASK = """
import os, sys, recipes
from fastada.backends import child, tiers
child.DELAY_SECONDS = 0
tiers.request((recipes.slow,))
thread = child._supervisor.thread
print("asked", flush=True)
"""


@pytest.fixture
def start(tmp_path):
    """Runs a script that has a cache of its own."""
    (tmp_path / "recipes.py").write_text(RECIPES)
    settings = {
        "FASTADA_CACHE_DIR": "cache",
        "FASTADA_TIER": "",
        "PYTHONPATH": str(Path(child.__file__).parents[2]),
    }

    def start(text, stderr=subprocess.STDOUT):
        script = tmp_path / f"script{len(list(tmp_path.glob('script*')))}.py"
        script.write_text(text)
        process = subprocess.Popen(
            [sys.executable, "-X", "dev", script],
            cwd=tmp_path,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            text=True,
        )
        running.enter_context(process)
        running.callback(stop, process.pid)
        return process

    def stop(group):
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    with ExitStack() as running:
        yield start


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def children(folder):
    with suppress(FileNotFoundError):
        return [int(word) for word in (folder / "started").read_text().split()]
    return []


def state(pid):
    """Return "Z" for a zombie, and None once even that is gone."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_later_calls_use_what_the_child_compiled(start):
    script = """
import sys, fastada, numpy as np
from fastada.backends import child
print("ran", flush=True)
optimizer = fastada.AdaGrad(np.zeros(2))
optimizer.step([1, -1])
assert "numba" not in sys.modules
child._supervisor.thread.join()
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    optimizer.step([1, -1])
print(optimizer._stepper._is_plain, len(compiled.buffer))
"""
    assert start(script).communicate()[0] == "ran\nFalse 0\n"


def test_a_child_that_has_finished_is_no_zombie(start, tmp_path):
    parent = start(ASK + "sys.stdin.read()")
    [pid] = eventually(lambda: children(tmp_path))
    (tmp_path / "finish").touch()
    eventually(lambda: state(pid) is None)
    assert parent.poll() is None
    assert parent.communicate()[0] == "asked\n"


def test_a_parent_that_exits_leaves_no_child(start, tmp_path):
    parent = start(ASK + "sys.stdin.read()")
    [pid] = eventually(lambda: children(tmp_path))
    assert parent.communicate()[0] == "asked\n"
    assert state(pid) is None


def test_the_child_ends_with_a_killed_parent_though_a_fork_lives_on(start, tmp_path):
    fork = "input()\nif not os.fork():\n    print('forked', flush=True)\nsys.stdin.read()"
    parent = start(ASK + fork, stderr=subprocess.DEVNULL)
    [pid] = eventually(lambda: children(tmp_path))
    print(file=parent.stdin, flush=True)
    assert [parent.stdout.readline() for _ in range(2)] == ["asked\n", "forked\n"]
    parent.kill()
    parent.wait()
    eventually(lambda: state(pid) in (None, "Z"))
    with (tmp_path / "cache" / "compiler.lock").open("ab") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_neither_a_fork_that_exits_nor_ctrl_c_ends_the_child(start, tmp_path):
    script = """
input()
if not os.fork():
    sys.exit()
os.wait()
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.killpg(0, signal.SIGINT)
open("finish", "w").close()
thread.join()
print(tiers.stamps.is_cached((recipes.slow,)))
"""
    parent = start(ASK + script, stderr=subprocess.DEVNULL)
    eventually(lambda: children(tmp_path))
    assert parent.communicate("\n")[0] == "asked\nTrue\n"


def test_processes_that_share_a_cache_start_one_child(start, tmp_path):
    parents = [start(ASK + "thread.join()") for _ in range(2)]
    assert [parent.stdout.readline() for parent in parents] == ["asked\n"] * 2
    eventually(lambda: children(tmp_path))
    (tmp_path / "finish").touch()
    assert [parent.wait() for parent in parents] == [0, 0]
    assert len(children(tmp_path)) == 1


def test_a_call_out_of_patience_waits_for_the_child(start, tmp_path):
    script = """
input()
tiers.PATIENCE_SECONDS = -1
tiers.announce_wait = lambda: open("finish", "w").close()
with tiers.choose_tier(True, (recipes.slow,)):
    print(tiers.is_plain(), tiers.stamps.is_cached((recipes.slow,)))
"""
    parent = start(ASK + script)
    eventually(lambda: children(tmp_path))
    assert parent.communicate("\n")[0] == "asked\nFalse True\n"


def test_a_cache_that_cannot_be_written_gets_no_child(start, tmp_path):
    (tmp_path / "cache").touch()  # This stops even root.
    assert start(ASK + "thread.join()").communicate()[0] == "asked\n"
    assert not children(tmp_path)


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "/opt/server")])
def test_a_program_that_holds_python_is_not_started_again(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    monkeypatch.setattr(child, "_supervisor", child._Supervisor())
    child.request([(print,)])
    assert child._supervisor.thread is None


@pytest.mark.slow
def test_a_wait_is_announced_once_and_only_on_a_terminal(start):
    steps = "import fastada, numpy as np; x = np.ones(5000); fastada.{}(x).step(x + 1)"
    reader, terminal = pty.openpty()

    def shown(optimizer):
        assert start(steps.format(optimizer), stderr=terminal).wait() == 0
        return os.read(reader, 4096) if select.select([reader], [], [], 0.2)[0] else b""

    assert shown("AdaGrad").count(b"fastada is compiling") == 1  # For two kernels.
    assert shown("AdaGrad") == b""
    assert start(steps.format("Adam")).communicate()[0] == ""
    os.close(reader)
    os.close(terminal)
