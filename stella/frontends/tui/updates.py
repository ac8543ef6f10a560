"""What the controller tells the screen, besides the session's events and blocks to show."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from stella.core.events import Event, Usage
from stella.core.report import Summary
from stella.frontends.tui.blocks import TranscriptBlock


class SessionStatus(NamedTuple):
    """What the status line shows of the session."""

    model: str | None
    backend: str | None
    confines_all: bool
    is_planning: bool


class BackgroundUsage(NamedTuple):
    """The cost of a request that was no part of the conversation."""

    usage: Usage


@dataclass(frozen=True)
class DialogRequest:
    """A question that the worker waits on.

    The answer is a key of `choices`, or the index of one of `rows`, or else a line of text.
    """

    title: str
    body: str
    # Each key's label.
    choices: Mapping[str, str] = field(default_factory=dict)
    rows: Sequence[str] = ()
    placeholder: str = ""
    is_secret: bool = False
    answer: Future[str] = field(default_factory=Future)


class ConversationCleared:
    """The model has forgotten the conversation, so the transcript is to be cleared too."""


class JobFinished(NamedTuple):
    """The worker is idle again. A turn has a summary, and a crash is a bug that ends the chat."""

    summary: Summary | None
    crash: BaseException | None


Update: TypeAlias = (
    Event
    | TranscriptBlock
    | SessionStatus
    | BackgroundUsage
    | DialogRequest
    | ConversationCleared
    | JobFinished
)
