"""Describe the launcher to cffi, which compiles it into `stella.sandbox._launch`."""

import re
import sys
from glob import glob
from pathlib import Path

from cffi import FFI

FOLDER = "native/launch"

ffi = FFI()
# Elsewhere commands start through `subprocess`, and the module is empty.
if sys.platform == "linux":
    ffi.cdef(re.sub(r"(?m)^#.*", "", Path(FOLDER, "launch.h").read_text()))
ffi.set_source(
    "stella.sandbox._launch",
    '#include "launch.h"',
    sources=sorted(glob(f"{FOLDER}/*.c")) if sys.platform == "linux" else [],
    depends=sorted(glob(f"{FOLDER}/*.h")),
    include_dirs=[FOLDER],
    define_macros=[("_GNU_SOURCE", "1")],
    extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    py_limited_api=True,
)
