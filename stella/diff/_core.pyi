from collections.abc import Callable
from typing import TypeAlias

from _typeshed import ReadableBuffer, StrOrBytesPath

Progress: TypeAlias = Callable[[float], object]

KERNELS: tuple[str, ...]
SEARCHES: tuple[str, ...]

def count_buffers(
    old: ReadableBuffer, new: ReadableBuffer, progress: Progress | None = None
) -> tuple[int, int]: ...
def count_files(
    old_path: StrOrBytesPath, new_path: StrOrBytesPath, progress: Progress | None
) -> tuple[int, int, bool]: ...
def patch_buffers(
    old: ReadableBuffer, new: ReadableBuffer, header: bytes, text_only: bool
) -> bytes | None: ...
def patch_files(
    old_path: StrOrBytesPath, new_path: StrOrBytesPath, header: bytes, progress: Progress | None
) -> bytes | None: ...
def forced(
    old: ReadableBuffer,
    new: ReadableBuffer,
    *,
    kernel: str,
    search: str,
    patch: bool = False,
    colliding_hash: bool = False,
) -> tuple[tuple[int, int], bytes | None, str]: ...
def count_lines(data: ReadableBuffer) -> int: ...
def is_binary(data: ReadableBuffer) -> bool: ...
def digest(data: ReadableBuffer) -> str: ...
def file_digest(path: StrOrBytesPath) -> str: ...
