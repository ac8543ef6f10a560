"""Describe the launcher to cffi, which compiles it into `stella.sandbox._launch`."""

from cffi import FFI

ffi = FFI()
ffi.cdef("int deny_network(void);")
ffi.set_source(
    "stella.sandbox._launch",
    "int deny_network(void);",
    sources=["native/launch/filter.c"],
    py_limited_api=True,
)
