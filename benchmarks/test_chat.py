"""How soon the chat answers a key under load, beside the same chat at rest.

The installed command runs on a pseudo-terminal. A key is answered when its effect is written back.
On a busy machine only the CPU column, which counts in ticks of 10 ms, says anything of the chat.
"""

import fcntl
import itertools
import json
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest

LIMIT_MS = 100
LINES, PAGED_LINES, FILES = 1_000_000, 10_000, 5000
HOME, END, TAB, CTRL_F, CTRL_O, CTRL_U = "\x1b[H", "\x1b[F", "\t", "\x06", "\x0f", "\x15"
# Nothing else on the screen uses these.
LETTERS = "абвгдежзиклмнопрстуфхцчшщэюя"
_STYLE = re.compile(rb"\x1b\[[\d;]*m")


class Chat:
    def __init__(self, folder, replies):
        self.root = folder / "workspace"
        replay = folder / "model.jsonl"
        replay.write_text("".join(json.dumps(reply) + "\n" for reply in replies))
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        command = Path(sys.executable).with_name("stella")
        self._process = subprocess.Popen(
            [command, "--model", f"script/{replay}", "--sandbox", "all"],
            cwd=self.root,
            env={**os.environ, "TERM": "xterm-256color", "STELLA_HOME": str(folder / "user")},
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)
        self._written = bytearray()

    def __enter__(self):
        self.send("", "Enter send")
        return self

    def __exit__(self, *_):
        self._process.terminate()
        while self._process.poll() is None:
            try:
                self._read(0.05)
            except OSError:
                self._process.wait()
        os.close(self._master)

    def send(self, keys, effect):
        """Milliseconds from the keys to their effect: on the clock, and of the chat's CPU."""
        start, cpu, started = len(self._written), self._cpu(), time.perf_counter()
        os.write(self._master, keys.encode())
        while not self._shows(effect, start):
            assert time.perf_counter() - started < 40, f"{effect!r} never appeared"
            self._read(1)
        return (time.perf_counter() - started) * 1000, (self._cpu() - cpu) * 1000

    def type_until(self, ending, most=None):
        """Type at a fast typist's pace until the screen has shown `ending`."""
        start, times = len(self._written), []
        for letter in itertools.islice(itertools.cycle(LETTERS), most):
            times.append(self.send(CTRL_U * (letter == LETTERS[0]) + letter, letter))
            self.pause()
            if ending and self._shows(ending, start):
                break
        os.write(self._master, CTRL_U.encode())
        return times

    def jump(self, first, last):
        """Home and End in turn, each of which draws a whole new page."""
        times = []
        for key, effect in [(HOME, first), (END, last)] * 15:
            self.pause()
            times.append(self.send(key, effect))
        return times

    def pause(self):
        deadline = time.perf_counter() + 0.05
        while (left := deadline - time.perf_counter()) > 0:
            self._read(left)

    def _cpu(self):
        return sum(psutil.Process(self._process.pid).cpu_times()[:2])

    def _shows(self, text, start):
        return text.encode() in _STYLE.sub(b"", self._written[start:])

    def _read(self, timeout):
        if select.select([self._master], [], [], timeout)[0]:
            self._written += os.read(self._master, 1 << 20)


def call(name, **given):
    return {"tool_calls": [{"name": name, "input": given}]}


def million_line_diff(chat):
    chat.send("Go.\r", "")
    yield "typing while a million lines are edited", chat.type_until("Run 1 changed")
    chat.send(CTRL_F, "Esc close")
    chat.pause()
    chat.send(TAB, "Ask for a change")
    yield "typing while their diff is made", chat.type_until("not shown", most=100)
    chat.send(CTRL_F, "not shown")
    # Of so many changes only the first are shown, so the paging is through a diff that is whole.
    chat.send("[", "+0,new")
    chat.send(END, f"+{PAGED_LINES - 1},new")
    yield "paging through a long diff", chat.jump("-0,old", f"+{PAGED_LINES - 1},new")


def flood(chat):
    chat.send("Go.\r", "")
    yield "typing in a flood of output and text", chat.type_until("Finished")
    chat.send(CTRL_O, "Output")
    chat.send(END, "2000000")
    yield "paging through a tool's output", chat.jump("Input", "2000000")


def many_files(chat):
    chat.send("Go.\r", "")
    yield f"typing while {FILES:,} files arrive", chat.type_until("Run 1 changed")
    chat.send("/files\r", "choose")
    yield f"moving among {FILES:,} files", chat.jump("f0001", f"f{FILES}")


ESSAY = "Some **words** and `code`.\n\n```python\n" + "x = [1, 2]\n" * 200 + "```\n\n"
LOADS = {
    million_line_diff: [
        call("edit_file", path=path, old_string=",old", new_string=",new", replace_all=True)
        for path in ("a.csv", "big.csv")
    ],
    flood: [{"text": ESSAY, **call("bash", command=f"seq {n} 2000000")} for n in range(40)],
    many_files: [call("bash", command=f"for n in $(seq -w {FILES}); do echo $n > f$n; done")],
}


@pytest.mark.parametrize("load", LOADS, ids=lambda load: load.__name__)
def test_keys_are_answered_within_100_ms(load, tmp_path, report):
    root = tmp_path / "workspace"
    root.mkdir()
    if load is million_line_diff:
        for path, lines in (("a.csv", PAGED_LINES), ("big.csv", LINES)):
            (root / path).write_text("".join(f"{n},old\n" for n in range(lines)))

    with Chat(tmp_path, [*LOADS[load], {"text": "Finished"}]) as chat:
        at_rest = statistics.median(wall for wall, _ in chat.type_until(None, most=20))
        measured = dict(load(chat))

    for name, answers in measured.items():
        times, cpu = zip(*answers, strict=True)
        median = statistics.median(times)
        row = {"keys": len(times), "median ms": f"{median:.0f}", "worst ms": f"{max(times):.0f}"}
        ratio = {"worst CPU ms": f"{max(cpu):.0f}", "median / at rest": f"{median / at_rest:.1f}"}
        report("A key's answer in the chat, at 200 by 50", {"while": name, **row, **ratio})
    worst = max(wall for answers in measured.values() for wall, _ in answers)
    assert worst <= LIMIT_MS
