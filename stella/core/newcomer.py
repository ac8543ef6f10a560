"""Work in a temporary folder as a user who has no settings, tools or servers."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stella.core.options import OPTIONS


@contextmanager
def as_newcomer(prefix: str) -> Iterator[Path]:
    """Gives the folder, which holds the user scope. Only the choice of backend carries over."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix=prefix) as folder:
        try:
            for option in OPTIONS:
                if option.variable and option.key != "backend":
                    os.environ.pop(option.variable, None)
            os.environ["STELLA_HOME"] = os.path.join(folder, "home")
            yield Path(os.path.realpath(folder))
        finally:
            os.environ.clear()
            os.environ.update(before)
