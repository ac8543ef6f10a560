"""The settings in force, one frozen value per section of stella.toml."""

from pathlib import Path
from typing import Literal

from stella.core.frozen import frozen


@frozen
class ModelSettings:
    """The `[model]` table."""

    name: str | None = None
    base_url: str | None = None
    # In tokens. None leaves each to the price list and the host.
    context_window: int | None = None
    max_output_tokens: int | None = None


@frozen
class RunSettings:
    """The `[run]` table."""

    budget: float | None = None
    max_steps: int = 200
    bash_timeout_ms: int = 120_000


@frozen
class SandboxSettings:
    """The `[sandbox]` table."""

    scope: Literal["foundry", "all"] = "foundry"
    backend: str | None = None
    # What the user asked for, which is never waived. `network` is required by default even when
    # it is not listed here, but that default can be waived.
    require: tuple[str, ...] = ()
    fail_on_denial: bool = False
    writable: tuple[Path, ...] = ()
    # Real paths. The longest that covers a file decides, and `allow_read` wins a tie.
    deny_read: tuple[Path, ...] = ()
    allow_read: tuple[Path, ...] = ()
    hide_secrets: bool = False
    pass_env: tuple[str, ...] = ()
    memory_mb: int | None = None
    max_processes: int = 4096
    # Each is HOST[:PORT], as `hosts.py` reads it. An empty list is the same as none.
    allow_hosts: tuple[str, ...] = ()
    allow_sockets: tuple[Path, ...] = ()
    expected_denials: tuple[str, ...] = ()

    @property
    def denies_reads(self) -> bool:
        return self.hide_secrets or bool(self.deny_read)


@frozen
class LedgerSettings:
    """The `[ledger]` table."""

    # Empty allows every path.
    only_write: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    track: bool = True
    max_saved_mb: int = 4096


@frozen
class FoundrySettings:
    """The `[foundry]` table."""

    autonomy: Literal["auto", "draft-only", "off"] = "auto"
    min_occurrences: int = 3
    min_distinct_arguments: int = 2
    min_reuse_ratio: float = 3.0
    require_success: bool = True
    max_examples: int = 3
    history_sessions: int = 20
    breaker_consecutive_failures: int = 3
    breaker_window: int = 10
    breaker_failure_rate: float = 0.5
    network_allowlist: tuple[str, ...] = ()


@frozen
class PipelineSettings:
    """The `[pipeline]` table."""

    test_command: str | None = None


@frozen
class SkillSettings:
    """The `[skills]` table."""

    mining: bool = True


@frozen
class Settings:
    """All the settings of a session."""

    model: ModelSettings = ModelSettings()
    run: RunSettings = RunSettings()
    sandbox: SandboxSettings = SandboxSettings()
    ledger: LedgerSettings = LedgerSettings()
    foundry: FoundrySettings = FoundrySettings()
    pipeline: PipelineSettings = PipelineSettings()
    skills: SkillSettings = SkillSettings()
