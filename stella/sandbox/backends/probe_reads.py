"""The probe for `reads`: a shell in the sandbox tries two canaries, and a file beside them."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.signals import interrupted_only_in_poll
from stella.fs.files import rmtree
from stella.fs.paths import is_within
from stella.policy.reads import DeniedPaths
from stella.sandbox.backends.base import Backend, Limitation, SandboxInstance, make_temp_folder
from stella.sandbox.backends.placeholders import Placeholders
from stella.sandbox.command import Command
from stella.sandbox.plan import LaunchPlan, ReadPlan
from stella.sandbox.process.native import SetupError

_CONTROL, _CANARIES = "control", ("file", "folder/file")
_SCRIPT = 'for name; do read -r line < "$name" && echo "$line"; done'
_TIMEOUT_S = 30
_REMEDY = "use another backend, and report this with `uname -a`"


def probe_reads(backend: Backend) -> Limitation | None:
    """What went wrong, unless the control alone could be read."""
    with interrupted_only_in_poll(), ExitStack() as stack:
        folder = make_temp_folder()
        stack.callback(rmtree, folder)
        try:
            os.mkdir(f"{folder}/folder")
            for name in (_CONTROL, *_CANARIES):
                Path(folder, name).write_text(f"{name}\n", "ascii")
            plan = LaunchPlan(reads=_plan(backend, folder, stack))
        except OSError as error:
            raise SandboxError(f"cannot probe the sandbox in {folder}: {error.strerror}") from None
        argv = "/bin/sh", "-c", _SCRIPT, "sh", _CONTROL, *_CANARIES
        try:
            instance = stack.enter_context(closing(SandboxInstance(backend, plan)))
            command = Command(argv, Path(folder), _TIMEOUT_S)
            with closing(instance.start(command, SandboxSettings())) as child:
                child.wait(None)
        except SetupError as error:
            return Limitation(error.reason, _REMEDY)
    read = child.streams.stdout.value().decode(errors="replace").split()
    if _CONTROL not in read:
        return Limitation("in the probe, /bin/sh could not read an allowed file", _REMEDY)
    return None if read == [_CONTROL] else Limitation("in the probe, a canary was read", _REMEDY)


def _plan(backend: Backend, folder: str, stack: ExitStack) -> ReadPlan:
    rules = (f"{folder}/file", True), (f"{folder}/folder", True)
    if backend.read_denial == "landlock":
        tops = (f"/{name}" for name in os.listdir("/"))
        others = (top for top in tops if not is_within(folder, top))
        return ReadPlan(readable=(*others, f"{folder}/{_CONTROL}"))
    if backend.read_denial == "mounts":
        placeholders = stack.enter_context(closing(Placeholders(())))
        return ReadPlan(rules, placeholders.folder_for(DeniedPaths(rules)))
    return ReadPlan(rules)
