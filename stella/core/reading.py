"""Read an input whole, but never more of it than its limit."""

import io
import os
import stat

from stella.core.encoding import NotTextError, text_of
from stella.core.errors import UsageError

_CHUNK_BYTES = 1 << 20


def _read_start(file: io.BufferedIOBase, limit: int) -> bytes:
    """Up to `limit` bytes and one more, which tells that the input is past the limit."""
    # In pieces, since one read would claim the whole limit's memory for the smallest input.
    data = io.BytesIO()
    while chunk := file.read(min(_CHUNK_BYTES, limit + 1 - data.tell())):
        data.write(chunk)
    return data.getvalue()


def read_regular(path: str | os.PathLike[str], limit: int) -> bytes:
    """Up to `limit` bytes and one more. A FIFO or a device in its place is an `OSError`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is not a regular file")
        # Room for the whole limit costs more to allocate than a small file does to read.
        data = os.read(descriptor, min(status.st_size, limit) + 1)
        if status.st_size < len(data) <= limit:
            data += os.read(descriptor, limit + 1 - len(data))
        return data
    finally:
        os.close(descriptor)


def read_text_input(file: io.BufferedIOBase, limit: int, title: str, errors: str = "strict") -> str:
    """All of an input that the user named, which may be a pipe."""
    info = os.fstat(file.fileno())
    is_too_large = stat.S_ISREG(info.st_mode) and info.st_size - file.tell() > limit
    if is_too_large or len(data := _read_start(file, limit)) > limit:
        raise UsageError(f"{title} is past the limit of {limit >> 20} MiB; shorten it")
    try:
        return text_of(data, errors)
    except NotTextError as error:
        raise UsageError(f"{title}: {error}") from None
