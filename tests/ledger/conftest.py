import shlex
import subprocess

import pytest
from trees import as_git_sees, git, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.core.events import FileChange, Notice
from stella.fs.inotify import Inotify
from stella.ledger.history import patch_of


@pytest.fixture(params=["inotify", "full scan"])
def with_and_without_inotify(request, monkeypatch):
    """With inotify, and as on a system that has none."""
    if request.param == "full scan":
        monkeypatch.setattr(Inotify, "start", lambda _: None)


class Shell:
    """A session that runs commands, and gives back what the ledger saw of each."""

    def __init__(self, root, **flags):
        self.root = root
        self.events = []
        self.session = stella.Session(root, on_event=self.events.append, **flags)

    def __call__(self, command):
        self.events.clear()
        result = self.session.call("bash", {"command": command})
        assert result.ok, result.output
        changes = [event for event in self.events if isinstance(event, FileChange)]
        assert {(change.source, change.reason) for change in changes} <= {("shell", command)}
        return [(each.event, each.path, each.lines_added, each.lines_removed) for each in changes]

    def unnamed(self, command):
        """The same, with no operand that Stella can read, so ignored files stay unwatched."""
        return self(f'script={shlex.quote(command)}; eval "$script"')

    @property
    def notices(self):
        return "\n".join(event.message for event in self.events if isinstance(event, Notice))

    def undo(self, run_id=None):
        self.session.end_turn()
        with stella.Session(self.root, on_event=self.events.append) as other:
            return other.undo(run_id).run_id

    def assert_patch_applies(self, copy):
        """`copy` holds the files as they were before the latest run."""
        self.session.end_turn()
        if patch := b"".join(patch_of(StoreLocation(self.root), None, pytest.fail)):
            git(copy, "apply", input=patch)
        assert as_git_sees(snapshot(copy)) == as_git_sees(snapshot(self.root))

    def copy_to(self, copy):
        subprocess.run(["cp", "-RPp", self.root, copy], check=True)
        subprocess.run(["find", copy, "-name", ".git", "-prune", "-exec", "rm", "-rf", "{}", "+"])
        # A patch knows nothing of empty folders, and git will not put a file in the place of one.
        subprocess.run(["find", copy, "-mindepth", "1", "-type", "d", "-empty", "-delete"])
        return copy


@pytest.fixture
def open_shell(root):
    opened = []

    def open_one(folder=root, **flags):
        opened.append(Shell(folder, **flags))
        return opened[-1]

    yield open_one
    for each in opened:
        each.session.close()


@pytest.fixture
def shell(open_shell):
    return open_shell()
