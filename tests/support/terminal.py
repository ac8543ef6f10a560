"""A real terminal to type into and read from: a tmux server of its own."""

import re
import subprocess
import tempfile
import time


class Terminal:
    def __init__(self, folder, command, size=(80, 24)):
        # A socket's path must be short, so it cannot be in a test's own folder.
        self._folder = tempfile.TemporaryDirectory(prefix="stella-tmux-", dir="/tmp")
        width, height = map(str, size)
        # Given one word, tmux would use the login shell, which may be fish or nologin.
        argv = "sh", "-c", command
        self.tmux("new-session", "-d", "-x", width, "-y", height, "-c", str(folder), *argv)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._folder:
            self.tmux("kill-server", check=False)

    def tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=check).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, text):
        self.tmux("send-keys", "-l", "--", text)
        self.press("Enter")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def wait_for(self, pattern, timeout=60):
        deadline = time.monotonic() + timeout
        while not (found := re.search(pattern, screen := self.screen())):
            assert time.monotonic() < deadline, f"{pattern!r} never appeared in:\n{screen}"
            time.sleep(0.03)
        return found
