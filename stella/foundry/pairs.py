"""A foundry tool's two files, as bytes that were read once."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.diff import digest
from stella.tools.custom.manifest import ManifestError, read_tool_file


@dataclass(frozen=True)
class Pair:
    manifest: bytes
    script: bytes

    @property
    def digests(self) -> tuple[str, str]:
        return digest(self.manifest), digest(self.script)


def paths_of(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.toml", folder / f"{name}.sh"


def is_present(folder: Path, name: str) -> bool:
    return any(map(os.path.lexists, paths_of(folder, name)))


def read_pair(folder: Path, name: str) -> Pair:
    return Pair(*map(read_tool_file, paths_of(folder, name)))


def digests_in(folder: Path, name: str) -> tuple[str, str] | None:
    try:
        return read_pair(folder, name).digests
    except ManifestError:
        return None


def remove_pair(folder: Path, name: str) -> None:
    for path in paths_of(folder, name):
        with suppress(OSError):
            path.unlink()


def write_pair(
    folder: Path, name: str, pair: Pair, commit: Callable[[], None] | None = None
) -> None:
    """Replace both files. All that is likely to fail comes before `commit`, and only renames after.

    The caller holds the workshop's lock.
    """
    targets = paths_of(folder, name)
    drafts = [path.with_name(f".{path.name}.new") for path in targets]
    try:
        with _explained(folder):
            _make_folder(folder)
            for target, draft, data in zip(
                targets, drafts, (pair.manifest, pair.script), strict=True
            ):
                if target.is_dir() and not target.is_symlink():
                    raise StellaError(f"{target} is a folder; move it away and try again")
                _write_new(draft, data)
            if commit:
                commit()
            # The manifest last, since it is what makes a tool show.
            for draft, target in reversed([*zip(drafts, targets, strict=True)]):
                os.replace(draft, target)
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()


def _make_folder(folder: Path) -> None:
    for each in (folder.parent, folder):
        if each.is_symlink():
            raise StellaError(f"{each} is a symlink, which Stella never writes through; remove it")
    folder.mkdir(parents=True, exist_ok=True)


def _write_new(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with open(path, "xb") as file:
        file.write(data)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = error.filename or folder
        raise StellaError(f"cannot write {place}: {error.strerror}; mend that and retry") from None
