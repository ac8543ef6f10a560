"""Build the compiled modules and the executable. Everything else is declared in pyproject.toml."""

import os
import shlex
from glob import glob

from Cython.Build import cythonize
from setuptools import Command, Extension, setup

DIFF_SOURCES = sorted(glob("native/diff/**/*.c", recursive=True))
DIFF_FLAGS = ["-O3", "-std=gnu11", "-fvisibility=hidden", "-pthread"]

diff_core = Extension(
    "stella.diff._core",
    sources=["stella/diff/_core.pyx", *DIFF_SOURCES],
    depends=sorted(glob("native/diff/**/*.h", recursive=True)),
    include_dirs=["native/diff"],
    extra_compile_args=DIFF_FLAGS,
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


class BuildExecutable(Command):
    """Stands in for `build_scripts`: links native/cli with the diff module's own objects."""

    def initialize_options(self):
        self.build_dir = self.executable = self.force = None

    def finalize_options(self):
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self):
        return self.distribution.scripts

    def run(self):
        self.run_command("build_ext")
        modules = self.get_finalized_command("build_ext")
        compiler, folder = modules.compiler, modules.build_temp
        objects = compiler.compile(
            self.get_source_files(), folder, include_dirs=["native/diff"], extra_postargs=DIFF_FLAGS
        )
        objects += compiler.object_filenames(DIFF_SOURCES, output_dir=folder)
        # The compiler's flags hold the target, such as `-arch` on macOS. Python's own library paths
        # are left out, since the loader would search them at each start.
        flags = compiler.compiler_so[len(compiler.linker_exe) :]
        flags += ["-pthread", *shlex.split(os.environ.get("LDFLAGS", ""))]
        self.mkpath(self.build_dir)
        self.spawn([*compiler.linker_exe, *objects, *flags, "-o", f"{self.build_dir}/stella"])


setup(
    scripts=sorted(glob("native/cli/*.c")),
    cmdclass={"build_scripts": BuildExecutable},
    ext_modules=cythonize([diff_core, folder_listing], build_dir="build/cython", language_level=3),
    cffi_modules=["native/launch/build.py:ffi"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
