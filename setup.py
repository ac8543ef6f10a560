"""Build the compiled modules. Everything else is declared in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

diff_core = Extension(
    "stella.diff._core",
    sources=["stella/diff/_core.pyx", *sorted(glob("native/diff/**/*.c", recursive=True))],
    depends=sorted(glob("native/diff/**/*.h", recursive=True)),
    include_dirs=["native/diff"],
    extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    # One wheel serves Python 3.11 and everything after it.
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
)

folder_listing = Extension(
    "stella.ledger.tracking._listing",
    sources=["stella/ledger/tracking/_listing.pyx"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
)

setup(
    ext_modules=cythonize([diff_core, folder_listing], build_dir="build/cython", language_level=3),
    cffi_modules=["native/launch/build.py:ffi"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
