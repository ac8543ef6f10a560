"""An interactive program under stella exec has its terminal."""

import os
import select
import subprocess
import termios
from contextlib import closing, suppress

import psutil
import pytest
from confinements import AVAILABLE, NATIVE, PYTHON, Sleepers, eventually, only_if

ON_A_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
INTERACTIVE = """
import os, signal, sys
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"%d columns" % os.get_terminal_size()[0]))
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted"))
with open("/dev/tty", "w") as terminal:
    terminal.write("ready")
sys.exit(int(sys.stdin.readline()))
"""


class Terminal:
    def __init__(self, argv, cwd):
        self.fd, theirs = os.openpty()
        self.shown = b""
        self._read_to = 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen([*PYTHON, "-c", ON_A_TERMINAL, *argv], cwd=cwd, **streams)
        os.close(theirs)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        assert eventually(lambda: text.encode() in self._read()[self._read_to :], 30), self.shown
        self._read_to = self.shown.index(text.encode(), self._read_to) + len(text)

    def exit_code(self):
        assert eventually(lambda: (self._read(), self.process.poll())[1] is not None, 30), (
            self.shown
        )
        return self.process.returncode

    def close(self):
        self.process.kill()
        os.close(self.fd)
        self.process.wait()

    def _read(self):
        with suppress(OSError):
            if select.select([self.fd], [], [], 0)[0]:
                self.shown += os.read(self.fd, 1 << 16)
        return self.shown


@pytest.fixture
def terminal(root, request):
    def start(*argv):
        terminal = Terminal(argv, root)
        request.addfinalizer(terminal.close)
        return terminal

    return start


@pytest.mark.parametrize("backend", AVAILABLE)
def test_a_program_sees_resizes_and_survives_ctrl_c(cli, terminal, backend):
    screen = terminal(cli.path, "--sandbox-backend", backend, "exec", *PYTHON, "-c", INTERACTIVE)
    screen.expect("ready")

    termios.tcsetwinsize(screen.fd, (40, 123))
    screen.expect("123 columns")
    screen.type("\x03")
    screen.expect("interrupted")
    screen.type("17\n")

    assert screen.exit_code() == 17
    assert screen.shown.count(b"interrupted") == 1


@pytest.mark.parametrize("backend", AVAILABLE)
def test_ctrl_c_ends_a_program_that_does_not_catch_it_and_its_tree(cli, terminal, backend):
    with closing(Sleepers()) as sleepers:
        line = f"(trap '' INT HUP; {sleepers.command} &); exec {sleepers.command}"
        screen = terminal(cli.path, "--sandbox-backend", backend, "exec", "sh", "-c", line)
        assert eventually(lambda: len(sleepers.alive()) == 2)

        screen.type("\x03")

        assert (screen.exit_code(), sleepers.alive()) == (130, [])


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_ctrl_z_suspends_the_job_and_fg_resumes_it(cli, terminal, backend):
    screen = terminal("bash", "--norc", "+o", "history", "-i")
    screen.type(
        f"{cli.path} --sandbox-backend {backend} exec sh -c 'echo $((6*7)); read a; exit $a'\n"
    )
    screen.expect("42\r\n")
    shell = psutil.Process(screen.process.pid)
    [command] = (each for each in shell.children(recursive=True) if each.name() == "sh")

    screen.type("\x1a")
    screen.expect("Stopped")
    # bash waits only for Stella. Until the command has stopped too, it could read the next line.
    assert eventually(lambda: command.status() == psutil.STATUS_STOPPED, 30)
    screen.type("fg; exit\n")
    assert eventually(lambda: command.status() != psutil.STATUS_STOPPED, 30), screen.shown
    screen.type("9\n")

    assert screen.exit_code() == 9


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_the_terminal_comes_back_after_an_interactive_shell(cli, terminal, backend):
    shell = f"{cli.path} --sandbox-backend {backend} exec bash --norc +o history -i"
    screen = terminal("sh", "-c", f'{shell}; echo "left with $?"; read code; exit $code')

    screen.type("exit 5\n")
    screen.expect("left with 5")
    screen.type("6\n")

    assert screen.exit_code() == 6


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_a_command_cannot_type_into_the_terminal(cli, terminal, backend):
    # A null pointer types nothing, and only the sandbox answers EPERM to the terminal's owner.
    script = """
import errno, fcntl, termios
try:
    fcntl.ioctl(0, termios.TIOCSTI, 0)
except OSError as error:
    print("refused" if error.errno == errno.EPERM else "reached the driver")
"""
    terminal(*PYTHON, "-c", script).expect("reached the driver")
    terminal(cli.path, "--sandbox-backend", backend, "exec", *PYTHON, "-c", script).expect(
        "refused"
    )
