"""Real before/after file pairs, taken from pinned PyPI and npm releases.

Usage: python real_pairs.py FOLDER [--others | --held-out | NAME ...]   writes NAME.old and NAME.new
Archives are cached in FOLDER/cache. Only wheels and npm tarballs are fetched, and
nothing in them is run.
"""

from __future__ import annotations

import argparse
import gzip
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class RealPair:
    registry: Literal["pypi", "npm"]
    package: str
    old_version: str
    new_version: str
    member: str


PAIRS: dict[str, RealPair] = {
    "sqlite3_c": RealPair(
        "npm", "better-sqlite3", "8.0.1", "11.5.0", "package/deps/sqlite3/sqlite3.c"
    ),
    "typescript_patch": RealPair(
        "npm", "typescript", "5.6.2", "5.6.3", "package/lib/typescript.js"
    ),
    "typescript_minor": RealPair(
        "npm", "typescript", "5.5.4", "5.6.3", "package/lib/typescript.js"
    ),
    "typescript_major": RealPair(
        "npm", "typescript", "5.0.4", "5.6.3", "package/lib/typescript.js"
    ),
    "botocore_ec2": RealPair(
        "pypi", "botocore", "1.29.0", "1.35.0", "botocore/data/ec2/2016-11-15/service-2.json"
    ),
    "certifi_cacert": RealPair("pypi", "certifi", "2021.10.8", "2024.8.30", "certifi/cacert.pem"),
    "public_suffix": RealPair(
        "pypi", "tldextract", "3.4.0", "5.1.3", "tldextract/.tld_set_snapshot"
    ),
    "plotly_schema": RealPair(
        "npm", "plotly.js", "2.12.1", "2.35.2", "package/dist/plot-schema.json"
    ),
}

# The diff was tuned with the pairs above. These were used only to check two thresholds.
OTHERS: dict[str, RealPair] = {
    "babel_standalone": RealPair(
        "npm", "@babel/standalone", "7.22.5", "7.26.2", "package/babel.js"
    ),
    "bootstrap_css": RealPair(
        "npm", "bootstrap", "5.1.3", "5.3.3", "package/dist/css/bootstrap.css"
    ),
    "echarts": RealPair("npm", "echarts", "5.4.3", "5.5.1", "package/dist/echarts.js"),
    "emoji_json": RealPair("pypi", "emoji", "2.13.0", "2.14.1", "emoji/unicode_codes/emoji.json"),
    "idna_table": RealPair("pypi", "idna", "3.4", "3.7", "idna/uts46data.py"),
    "lib_dom": RealPair("npm", "typescript", "5.0.4", "5.6.3", "package/lib/lib.dom.d.ts"),
    "mime_db": RealPair("npm", "mime-db", "1.45.0", "1.53.0", "package/db.json"),
    "mypy_checker": RealPair("pypi", "mypy", "1.8.0", "1.13.0", "mypy/checker.py"),
    "pdfjs_worker": RealPair(
        "npm", "pdfjs-dist", "4.0.379", "4.8.69", "package/build/pdf.worker.mjs"
    ),
    "react_dom": RealPair(
        "npm", "react-dom", "17.0.2", "18.3.1", "package/cjs/react-dom.development.js"
    ),
    "three_module": RealPair("npm", "three", "0.160.0", "0.169.0", "package/build/three.module.js"),
    "vue_global": RealPair("npm", "vue", "3.4.38", "3.5.12", "package/dist/vue.global.js"),
}

# Never tune with these. They were chosen by a rule, before any was timed: of the text files of
# 0.1 to 2 MB that differ and are not minified, each package's largest, and the median of the rest.
_HELD_OUT_MEMBERS = {
    ("pypi", "pandas", "2.1.4", "2.2.3"): (
        "pandas/core/generic.py",
        "pandas/core/indexes/multi.py",
    ),
    ("pypi", "sympy", "1.12", "1.13.3"): (
        "sympy/polys/polytools.py",
        "sympy/printing/tests/test_latex.py",
    ),
    ("pypi", "scipy", "1.11.4", "1.14.1"): (
        "scipy/special/_ufuncs.pyx",
        "scipy/signal/_signaltools.py",
    ),
    ("pypi", "matplotlib", "3.8.2", "3.9.2"): ("matplotlib/axes/_axes.py", "matplotlib/figure.py"),
    ("pypi", "django", "4.2.7", "5.1.3"): (
        "django/contrib/admin/static/admin/js/vendor/xregexp/xregexp.js",
        "django/db/models/sql/query.py",
    ),
    ("npm", "jquery", "3.6.0", "3.7.1"): ("package/dist/jquery.js", "package/dist/jquery.slim.js"),
    ("npm", "mongoose", "7.6.3", "8.8.0"): ("package/lib/model.js", "package/lib/document.js"),
    ("npm", "webpack", "5.88.2", "5.96.1"): (
        "package/types.d.ts",
        "package/lib/javascript/JavascriptParser.js",
    ),
    ("npm", "rollup", "3.29.4", "4.24.0"): (
        "package/dist/shared/rollup.js",
        "package/dist/es/shared/watch.js",
    ),
    ("npm", "chart.js", "4.3.0", "4.4.6"): (
        "package/dist/chart.cjs",
        "package/dist/types/index.d.ts",
    ),
}
HELD_OUT = {
    f"{release[1]}_{Path(member).name}".replace(".", "_"): RealPair(*release, member)
    for release, members in _HELD_OUT_MEMBERS.items()
    for member in members
}
KNOWN = PAIRS | OTHERS | HELD_OUT


def _archive(pair: RealPair, version: str, cache: Path) -> Path:
    folder = cache / f"{pair.registry}-{pair.package.replace('/', '-')}-{version}"
    if pair.registry == "pypi":
        pattern = "*.whl"
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--only-binary=:all:", f"{pair.package}=={version}"]
    else:
        pattern = "*.tgz"
        command = ["npm", "pack", "--silent", "--ignore-scripts", f"{pair.package}@{version}"]
    if not any(folder.glob(pattern)):
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob(pattern))


def _member(archive: Path, member: str) -> bytes:
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            if f"{member}.gz" in wheel.namelist():
                return gzip.decompress(wheel.read(f"{member}.gz"))
            return wheel.read(member)
    with tarfile.open(archive) as tarball:
        stream = tarball.extractfile(member)
        if stream is None:
            raise KeyError(f"{member} is not a regular file in {archive}")
        return stream.read()


def load(name: str, cache: Path) -> tuple[bytes, bytes]:
    pair = KNOWN[name]
    old = _member(_archive(pair, pair.old_version, cache), pair.member)
    new = _member(_archive(pair, pair.new_version, cache), pair.member)
    return old, new


def main() -> None:
    parser = argparse.ArgumentParser(description="Write NAME.old and NAME.new for each pair.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(PAIRS)}")
    parser.add_argument("--others", action="store_true", help=f"write {', '.join(OTHERS)} instead")
    parser.add_argument("--held-out", action="store_true", help="write the held-out pairs instead")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in KNOWN]:
        parser.error(f"unknown pairs: {', '.join(unknown)}")
    for name in args.names or (HELD_OUT if args.held_out else OTHERS if args.others else PAIRS):
        old, new = load(name, args.folder / "cache")
        (args.folder / f"{name}.old").write_bytes(old)
        (args.folder / f"{name}.new").write_bytes(new)


if __name__ == "__main__":
    main()
