"""Describe the launcher to cffi, which compiles it into `stella.sandbox._launch`."""

import re
import sys
from glob import glob
from pathlib import Path

from cffi import FFI

FOLDER = "native/launch"
# cffi releases the GIL around every call. `setenv` can free what is being read, and Python calls it
# only with the GIL held, so this takes the GIL back.
SOURCE = """
#include "launch.h"
#include "peer.h"

static bool environ_contains(const char *entries, size_t size)
{
    PyGILState_STATE state = PyGILState_Ensure();
    bool result = launch_environ_contains(entries, size);
    PyGILState_Release(state);
    return result;
}
"""

ffi = FFI()
# Elsewhere commands start through `subprocess`, and the module is empty.
if sys.platform == "linux":
    for header in ("launch.h", "peer.h"):
        ffi.cdef(re.sub(r"(?m)^#.*", "", Path(FOLDER, header).read_text()))
    ffi.cdef("bool environ_contains(const char *entries, size_t size);")
ffi.set_source(
    "stella.sandbox._launch",
    SOURCE if sys.platform == "linux" else "",
    sources=sorted(glob(f"{FOLDER}/**/*.c", recursive=True)) if sys.platform == "linux" else [],
    depends=sorted(glob(f"{FOLDER}/**/*.h", recursive=True)),
    include_dirs=[FOLDER],
    define_macros=[("_GNU_SOURCE", "1")],
    extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    py_limited_api=True,
)
