"""What the worker tells the view, besides the session's own events."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from stella.core.events import Event
from stella.core.report import Summary


@dataclass(frozen=True)
class Setup:
    model: str | None
    backend: str | None
    confines_all: bool


@dataclass(frozen=True)
class NoModel:
    """No model is named, and no key is set."""


@dataclass(frozen=True)
class History:
    """The tasks of the workspace's earlier runs, oldest first."""

    tasks: tuple[str, ...]


@dataclass(frozen=True)
class Asked:
    """The user's words in a conversation that is being continued."""

    text: str


@dataclass(frozen=True)
class Said:
    """The answer to a slash command."""

    text: str


@dataclass(frozen=True)
class Listed:
    title: str
    rows: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Cleared:
    """The model has forgotten the conversation."""


@dataclass(frozen=True)
class Choice:
    key: Literal["y", "a", "n"]
    label: str


@dataclass(frozen=True)
class Question:
    """The worker waits for a choice's key or, with no choices, for a secret. "" is a refusal."""

    title: str
    body: str
    choices: tuple[Choice, ...] = ()
    answer: Future[str] = field(default_factory=Future)


@dataclass(frozen=True)
class Finished:
    """A job is over, and the worker is free. A turn has a summary."""

    summary: Summary | None = None


@dataclass(frozen=True)
class Crashed:
    error: BaseException


Update: TypeAlias = (
    Event
    | Setup
    | NoModel
    | History
    | Asked
    | Said
    | Listed
    | Cleared
    | Question
    | Finished
    | Crashed
)
