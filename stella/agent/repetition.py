"""Notice a model that makes the same calls and gets the same output, over and over."""

import hashlib
import json
from collections import deque
from typing import NamedTuple

from stella.core.calls import ToolCall, ToolResult
from stella.core.events import LoopDetected

ROUNDS = 3
LONGEST_CYCLE = 4


class _Seen(NamedTuple):
    tool: str
    digest: bytes


class LoopDetector:
    def __init__(self) -> None:
        self._recent: deque[_Seen] = deque(maxlen=ROUNDS * LONGEST_CYCLE)
        # The length of the cycle that the model was warned of, for as long as it keeps to it.
        self._warned_cycle: int | None = None
        self._calls_since_warning = 0

    def record(self, call: ToolCall, result: ToolResult) -> None:
        content = json.dumps([call.input, result.output], sort_keys=True)
        seen = _Seen(call.name, hashlib.sha256(content.encode()).digest())
        if self._warned_cycle and seen != self._recent[-self._warned_cycle]:
            self._warned_cycle = None
        self._calls_since_warning += 1
        self._recent.append(seen)

    def check(self) -> LoopDetected | None:
        """Call this between steps: a warning counts only once the model can have read it."""
        if length := self._warned_cycle:
            went_round_again = self._calls_since_warning >= length
            return LoopDetected(self._tools(length), aborted=True) if went_round_again else None
        for length in range(1, LONGEST_CYCLE + 1):
            tail = list(self._recent)[-ROUNDS * length :]
            if tail == tail[-length:] * ROUNDS and len(tail) == ROUNDS * length:
                self._warned_cycle, self._calls_since_warning = length, 0
                return LoopDetected(self._tools(length), aborted=False)
        return None

    def _tools(self, length: int) -> tuple[str, ...]:
        return tuple(seen.tool for seen in self._recent)[-length:]
