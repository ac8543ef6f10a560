"""Keep a signal from raising in the compiled code that runs during an import.

An extension module runs Python as it loads, and pydantic's does as the modules that use it load. If
a signal's handler raises there, Rust panics, or the exception is replaced by another or dropped.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from opcode import opmap
from threading import get_ident
from types import FrameType

from stella.core.signals import Deferral, uninterrupted

# The interpreter calls this function for each module that is not loaded yet, and for no other.
# A finder on `sys.meta_path` cannot wrap a whole import, and `__import__` misses `import_module`.
_MACHINERY = vars(import_module("importlib._bootstrap"))
_find_and_load = _MACHINERY["_find_and_load"]

# For each thread that is importing: its outermost import's frame, and what defers its signals.
_outermost: dict[int, tuple[FrameType, Deferral]] = {}


def guard_all_imports() -> None:
    """Defer signals in an import to the next safe `import` statement. Only for Stella's process."""
    _MACHINERY["_find_and_load"] = _guarded_find_and_load


def guarded_import() -> AbstractContextManager[None]:
    """For importing a library that has Rust in it, where Stella may run in another's process."""
    is_guarded = _MACHINERY["_find_and_load"] is _guarded_find_and_load
    return nullcontext() if is_guarded else uninterrupted()


def _guarded_find_and_load(*arguments: object) -> object:
    thread = get_ident()
    if thread in _outermost:
        top, deferral = _outermost[thread]
        # A model's SDK takes seconds to load, which is too long for Ctrl-C to wait.
        if deferral.arrived and _has_only_import_statements(sys._getframe(), top):  # noqa: SLF001
            deferral.handle_next()
        return _find_and_load(*arguments)
    deferral = Deferral(except_in_poll=False)
    with deferral:
        _outermost[thread] = sys._getframe(), deferral  # noqa: SLF001
        try:
            return _find_and_load(*arguments)
        finally:
            del _outermost[thread]


def _has_only_import_statements(frame: FrameType | None, top: FrameType) -> bool:
    """Whether an exception would get from one frame to the other through no compiled library."""
    while frame and frame is not top:
        code = frame.f_code
        if code.co_qualname.startswith("ExtensionFileLoader."):
            return False
        is_machinery = code.co_filename.startswith("<frozen importlib.") or code is top.f_code
        if not is_machinery and code.co_code[frame.f_lasti] != opmap["IMPORT_NAME"]:
            return False
        frame = frame.f_back
    return True
