"""`stella exec`, for any front end: one confined command, and the files that it was asked for.

However it ends, short of a kill, the report is written, and has every key.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stella.config.loading import POLICY_VARIABLE
from stella.config.locations import current_folder
from stella.config.settings import SandboxSettings
from stella.core.errors import StellaError, UsageError, as_interrupted
from stella.core.events import Emit, Notice
from stella.core.guarantees import Guarantee
from stella.core.jsonform import dumps
from stella.core.report import Violation
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.evidence.report import ExecReport
from stella.git.head import read_head
from stella.ledger import require_tracking
from stella.policy import NetworkPolicy
from stella.runtime.lifecycle import Runtime
from stella.sandbox import Command, secret_values

if TYPE_CHECKING:
    from stella.config.learning import PolicyDocument
    from stella.evidence.files import OutputFile
    from stella.runtime.warm import WarmCache

# The exit code for a failure of Stella's own, as `env` has it.
TROUBLE = 125
# A command could not be executed, or was not found. A shell exits with these too.
_NOT_STARTED = (126, 127)
_LEARNED_WIDTH = 400
# On `seccomp` it is the host's, and writable.
_SHARED_MEMORY = "/dev/shm"
_TITLES = {"report": "the report", "summary": "the summary", "learn": "the policy"}


class ExecRequest(NamedTuple):
    """A command, and the flags that only `stella exec` has."""

    argv: tuple[str, ...]
    timeout: float | None = None
    allow_network: bool = False
    undo_on_failure: bool = False
    learn: Path | None = None
    report: Path | None = None
    summary: Path | None = None


class Execution:
    """One `stella exec`. `report` holds what is known so far, also after `run` has raised."""

    def __init__(
        self,
        request: ExecRequest,
        workspace: str | None,
        flags: Mapping[str, object],
        emit: Emit,
        warm: "WarmCache | None" = None,
    ) -> None:
        """Raises a `UsageError`, having touched nothing, if two flags name one file."""
        self._request, self._workspace, self._flags, self._emit = request, workspace, flags, emit
        self._warm = warm
        system = os.uname()
        self.report = ExecReport(
            None,
            TROUBLE,
            command=request.argv,
            started_at=time.strftime("%FT%TZ", time.gmtime()),
            platform=f"{system.sysname}-{system.release}-{system.machine}",
        )
        # Both by flag.
        self._named = {flag: path for flag in _TITLES if (path := getattr(request, flag))}
        if self._named:
            _refuse_shared_files(
                self._named, flags.get("policy") or os.environ.get(POLICY_VARIABLE)
            )
        self._files: dict[str, OutputFile] = {}
        self._learning: PolicyDocument | None = None
        self._runtime: Runtime | None = None

    def run(self) -> ExecReport:
        try:
            self._open_files()
            self.report = replace(self.report, cwd=str(current_folder()))
            self._run_command()
        except BaseException as error:
            is_stop = isinstance(error, KeyboardInterrupt)
            code = as_interrupted(error).exit_code if is_stop else TROUBLE
            self.report = replace(self.report, exit_code=code)
            with uninterrupted():
                for failure in self._write_files(has_ended=False):
                    self._emit(Notice(str(failure)))
            raise
        with uninterrupted():
            failures = [*self._write_files(has_ended=True)]
        for failure in failures:
            self._emit(Notice(str(failure)))
        return self.report

    def _open_files(self) -> None:
        for flag, path in self._named.items():
            # Here and below, so that a command that writes no file does not pay for loading it.
            from stella.evidence.files import OutputFile

            file = OutputFile(path, _TITLES[flag])
            if flag == "report":
                file.start_empty()
            elif flag == "summary":
                file.start_to_append()
            else:
                # It needs tomlkit and `ipaddress`.
                from stella.config.learning import PolicyDocument

                # Read before the command runs, so that it cannot plant a setting there.
                self._learning = PolicyDocument(file.path, file.start_to_edit())
            self._files[flag] = file

    def _run_command(self) -> None:
        request = self._request
        runtime = self._runtime = Runtime(
            self._workspace, self._flags, self._emit, has_one_command=True, warm=self._warm
        )
        with closing(runtime):
            network = NetworkPolicy.LEARN if request.learn else NetworkPolicy.LISTED
            network = NetworkPolicy.ALLOW if request.allow_network else network
            if self._files:
                head = read_head(str(runtime.root))
                policy = _policy_in_force(runtime, request, network)
                self.report = replace(self.report, policy=policy, commit=head and head.commit)
            if request.allow_network:
                _refuse_lists(request, runtime.settings.sandbox)
            if request.undo_on_failure:
                require_tracking("--undo-on-failure", runtime.settings.ledger)
            command = Command(
                request.argv, current_folder(), request.timeout, passthrough=True, network=network
            )
            result = runtime.execute(command, self.report, self._note)
            if request.undo_on_failure and result.exit_code and result.run_id:
                self._note(replace(result, undo_run_id=runtime.undo_failed_run(result.run_id)))

    def _note(self, report: ExecReport) -> None:
        self.report = report

    def _write_files(self, *, has_ended: bool) -> Iterator[StellaError]:
        """One that fails does not stop the others, which then say that Stella failed."""
        steps = [(self._reclaim, file) for file in self._files.values()]
        writers = {
            "learn": self._write_policy if has_ended else lambda file: file.revert(),
            "summary": self._write_summary,
            "report": self._write_report,
        }
        steps += [(write, self._files[x]) for x, write in writers.items() if x in self._files]
        for step, file in steps:
            try:
                step(file)
            except StellaError as error:
                self.report = replace(self.report, exit_code=TROUBLE)
                yield error

    def _reclaim(self, file: "OutputFile") -> None:
        report = self.report
        if displaced := file.reclaim():
            what = f"{displaced[0]}, on the way to {file.title}, was replaced or moved"
            violation = Violation("control-files", f"{what} during a confined call")
            violations, code = (*report.violations, violation), report.exit_code or TROUBLE
            self.report = replace(report, violations=violations, exit_code=code)

    def _write_report(self, file: "OutputFile") -> None:
        file.write(f"{dumps(self.report.document(secret_values()))}\n".encode())

    def _write_summary(self, file: "OutputFile") -> None:
        from stella.evidence.assessment import as_markdown, assess, code_block

        def quote(added: bytes) -> bytes:
            text = code_block(added.decode(errors="replace").strip())
            return f"\nWritten to this file while the next command ran:\n\n{text}\n".encode()

        report = self.report
        writable: tuple[str, ...] | None = None
        if not report.run_id:
            writable = ()
        elif self._runtime and Guarantee.WRITES in report.guarantees:
            writable = (*self._runtime.paths.writable_folders, _SHARED_MEMORY)
        markdown = as_markdown(assess(report.document(secret_values())))
        file.append(markdown.encode(), writable, quote)

    def _write_policy(self, file: "OutputFile") -> None:
        from stella.config.learning import LearnedPolicy

        assert self._learning
        assert self._runtime
        report, name = self.report, one_line(str(file.path))
        if report.exit_code in _NOT_STARTED:
            file.revert()
            why = f"exit code {report.exit_code} means that a command could not start"
            self._emit(Notice(f"did not write {name}, since {why}"))
            return
        settings = self._runtime.settings.sandbox
        learned = LearnedPolicy.of(report.connections, report.denials, settings)
        try:
            source = self._learning.updated(learned, self._runtime.root)
        except StellaError:
            file.revert()
            raise
        file.write(source)
        lists = [f"{key}: {', '.join(each)}" for key, each in learned._asdict().items() if each]
        what = one_line("; ".join(lists), _LEARNED_WIDTH) or "no host is allowed"
        self._emit(Notice(f"wrote {name} ({what}); review it, and use it with --policy"))


def _refuse_shared_files(outputs: Mapping[str, Path], policy: object) -> None:
    from stella.evidence.files import is_same_file

    named = {**outputs, "policy": Path(str(policy))} if policy else outputs
    for (flag, path), (other, other_path) in combinations(named.items(), 2):
        # A policy may be learned anew.
        if flag != "learn" and is_same_file(path, other_path):
            raise UsageError(f"--{flag} and --{other} name the same file; give each its own.")


def _refuse_lists(request: ExecRequest, settings: SandboxSettings) -> None:
    """What `--allow-network` does not go with."""
    if request.learn:
        raise UsageError(
            "--learn and --allow-network do not go together, since connections are not recorded "
            "on an open network; --learn alone lets the command connect"
        )
    for flag, key in (("--allow-host", "allow_hosts"), ("--allow-socket", "allow_sockets")):
        if getattr(settings, key):
            raise UsageError(
                f"--allow-network opens everything, so it would void the list in {flag} or "
                f"[sandbox] {key}; drop one of the two"
            )


def _policy_in_force(
    runtime: Runtime, request: ExecRequest, network: NetworkPolicy
) -> dict[str, object]:
    """Every key of `[sandbox]` and `[ledger]`, so that a new setting is reported by itself."""
    sandbox, paths = runtime.settings.sandbox, runtime.paths
    reach, require = "learn" if network is NetworkPolicy.LEARN else "open", sandbox.require
    if network is NetworkPolicy.LISTED:
        reach = "allowlist" if sandbox.allow_hosts else "denied"
        require = (Guarantee.ALLOWLIST if sandbox.allow_hosts else Guarantee.NETWORK, *require)
    require += (Guarantee.READS,) * sandbox.denies_reads
    return {
        "workspace": paths.root,
        "network": reach,
        # `exec` confines its command whatever the scope is.
        **{key: value for key, value in vars(sandbox).items() if key != "scope"},
        "require": tuple(dict.fromkeys(require)),
        "writable": tuple(dict.fromkeys(paths.writable_folders)),
        # Only the launch shows which layers the kernel takes.
        "throwaway": (),
        **vars(runtime.settings.ledger),
        "timeout": request.timeout,
        "undo_on_failure": request.undo_on_failure,
        "policy_file": runtime.policy_path,
        "state_dir": paths.store.state_dir,
    }
