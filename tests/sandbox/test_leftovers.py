"""Downloads that are thrown away get a notice, and no advice opens more than it must."""

import re
import shlex
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from confinements import CURRENT, NATIVE, named, on, promising
from trees import populate

from stella.config.settings import SandboxSettings
from stella.policy import NetworkPolicy, PathPolicy
from stella.sandbox import Command, WorkspaceSandbox

EACH = promising("writes", named(*NATIVE, machines=CURRENT))
MIRROR = {"allow_hosts": ("mirror.test",)}
# Each where its toolchain would put it.
DOWNLOAD = """set -e; put() { mkdir -p "$1"; echo data > "$1/download"; }
put "${GOMODCACHE:-$HOME/go/pkg/mod}/cache"; put "${CARGO_HOME:-$HOME/.cargo}/registry/cache"
put "${UV_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/uv}/wheels"
"""


def advised(text):
    return [Path(each) for each in re.findall(r"--writable ([^\s,]+)", text)]


@on(EACH)
@pytest.mark.parametrize("place", ["outside /tmp", "in /tmp"])
def test_following_the_notice_keeps_the_downloads(run, bare, home, place, request, monkeypatch):
    if place == "in /tmp":
        home = Path(tempfile.mkdtemp(dir="/tmp"))
        request.addfinalizer(lambda: bare(["rm", "-r", home]))
        monkeypatch.setenv("HOME", str(home))
    populate(home, {".cache/old": ""})

    [notice] = run(DOWNLOAD, settings=MIRROR).hints

    assert advised(notice) == [home / ".cache/uv", home / ".cargo/registry", home / "go/pkg"]
    assert list(home.rglob("download")) == []
    bare(notice.partition(", after ")[2])
    assert run(DOWNLOAD, settings={**MIRROR, "writable": tuple(advised(notice))}).hints == ()
    assert len(list(home.rglob("download"))) == 3


@on(EACH)
def test_only_a_possible_download_gets_the_notice(run, home):
    populate(home, {".cache/old": ""})
    download = 'x=${UV_CACHE_DIR:-~/.cache/uv}; mkdir -p "$x"; touch "$x/wheel"'
    housekeeping = """x=${GOCACHE:-~/.cache/go-build}; mkdir -p "$x" "$npm_config_cache/_logs"
    touch "$x/object" "$npm_config_cache/_logs/debug.log" """

    assert advised(*run(download, network=NetworkPolicy.ALLOW).hints) == [home / ".cache/uv"]
    for outcome in (run(download), run(housekeeping, settings=MIRROR)):
        assert (outcome.exit_code, outcome.hints) == (0, ())


@on(EACH)
def test_a_session_is_told_once_of_a_cache_in_its_tmpdir(machine, root, home):
    settings = SandboxSettings(backend=machine.backend, **MIRROR)
    line = 'mkdir -p "$npm_config_cache"; touch "$npm_config_cache/a"'
    command = Command(("sh", "-c", line), root, timeout=60)

    with closing(WorkspaceSandbox(PathPolicy(root), settings, keeps_temp=True)) as sandbox:
        first, second = (sandbox.run(command, confined=True).hints for _ in range(2))

    assert (advised(*first), second) == ([home / ".npm"], ())


@on(EACH)
@pytest.mark.parametrize(
    ("secret", "folder"),
    [(".cargo/credentials.toml", ".cargo/registry"), (".m2/settings.xml", ".m2/repository")],
)
def test_the_advice_works_beside_a_credential(run, bare, home, secret, folder):
    populate(home, {secret: "made-up"})
    settings = {**MIRROR, "hide_secrets": True}
    line = f"mkdir -p ~/{folder}/a && touch ~/{folder}/a/download"

    [hint] = run(line, settings=settings).hints
    bare(["mkdir", "-p", *advised(hint)])
    again = run(f"{line} && ! cat ~/{secret}", settings={**settings, "writable": (*advised(hint),)})

    assert (again.exit_code, (home / folder / "a/download").exists()) == (0, True)


@on(EACH)
def test_no_flag_is_advised_for_a_control_file_or_a_denied_path(cli, machine, home, user_scope):
    with tempfile.TemporaryDirectory(dir="/tmp") as in_temp:
        cases = [(f"{state}/file", ["--state-dir", state]) for state in (in_temp, home / "state")]
        cases += [(user_scope / "stella.toml", []), (home / ".netrc", ["--hide-secrets"])]
        for path, flags in cases:
            line = f"touch {shlex.quote(str(path))}"

            done = cli("exec", "--sandbox-backend", machine.backend, *flags, "sh", "-c", line)

            assert re.search(rf"(protects|thrown away:) {path};", done.stderr), done.stderr
            assert "--writable" not in done.stderr
