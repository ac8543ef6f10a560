"""Describe the launcher to cffi, which compiles it into `stella.sandbox._launch`."""

from cffi import FFI

ffi = FFI()
ffi.set_source("stella.sandbox._launch", "", py_limited_api=True)
