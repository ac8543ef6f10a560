"""A temporary folder and an empty user scope, for the demo and the benchmark."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stella.config.loading import POLICY_VARIABLE
from stella.config.options import OPTIONS


@contextmanager
def isolated_home(prefix: str) -> Iterator[Path]:
    """Yield the folder. Within the block, none of the user's settings apply but the backend."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix=prefix) as folder:
        try:
            for option in OPTIONS:
                if option.variable and option.key != "backend":
                    os.environ.pop(option.variable, None)
            for name in (POLICY_VARIABLE, "STELLA_STATE_DIR"):
                os.environ.pop(name, None)
            os.environ["STELLA_HOME"] = os.path.join(folder, "home")
            yield Path(os.path.realpath(folder))
        finally:
            os.environ.clear()
            os.environ.update(before)
