"""Real toolchains with warm caches and no flag, and the hints for what still fails."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from confinements import CURRENT, NATIVE, PYTHON, named, on, promising

import stella
from stella.policy import NetworkPolicy

EACH = named(*NATIVE, machines=CURRENT)
SECCOMP = named("seccomp", machines=CURRENT)
JAVA = """class Temp { public static void main(String[] arguments) throws Exception {
    System.out.println(java.nio.file.Files.deleteIfExists(java.io.File.createTempFile("abc", "").toPath()));
} }"""  # noqa: E501


def need(program):
    beside_python = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(program, path=beside_python) or pytest.skip(f"needs {program}")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


@pytest.fixture
def passes(run, home):
    """Run a toolchain, which must succeed with no hint and leave the home folder as it was."""

    def state():
        return {x: (x.lstat().st_mtime_ns, x.lstat().st_size) for x in home.rglob("*")}

    def passes(argv):
        before = state()
        outcome = run(argv, timeout=300)
        assert (outcome.exit_code, outcome.hints, outcome.denials) == (0, (), ()), outcome
        assert state() == before
        return outcome.stdout.decode()

    return passes


@on(EACH)
def test_go_builds_with_a_module_from_its_cache(passes, bare, root, outside, monkeypatch):
    # With no imports, since an empty build cache would spend 20 s on the library.
    module = {"go.mod": "module example.com/six\n", "six.go": "package six\nconst N = 6\n"}
    versions = outside / "example.com/six/@v"
    write_zip(versions / "v1.0.0.zip", {f"example.com/six@v1.0.0/{x}": module[x] for x in module})
    write(versions, {"v1.0.0.mod": module["go.mod"], "v1.0.0.info": '{"Version": "v1.0.0"}'})
    write(root, {"go.mod": "module demo\ngo 1.18\nrequire example.com/six v1.0.0\n"})
    write(root, {"demo.go": 'package demo\nimport "example.com/six"\nconst N = six.N\n'})
    monkeypatch.setenv("GOFLAGS", "-modcacherw -buildvcs=false")
    source = {"GOPROXY": f"file://{outside}", "GOSUMDB": "off"}
    write(Path.home().parent / "config", {"go/telemetry/mode": "off"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path.home().parent / "config"))
    bare([need("go"), "build", "-mod=mod"], env=os.environ | source)
    shutil.rmtree(outside)
    write(root, {"more.go": "package demo\nconst M = N\n"})

    passes([need("go"), "build"])


@pytest.fixture
def warm_go_cache(bare, monkeypatch):
    """Where the user's Go has compiled its library, which would take 20 s in a new home folder."""
    monkeypatch.setenv("CGO_ENABLED", "0")
    return bare([need("go"), "env", "GOCACHE"]).decode().strip()


@on(named("namespaces", machines=CURRENT))
# By that name, .ci/sandbox-passes leaves it out for the user whose cache is empty.
@pytest.mark.parametrize("program", ["go"])
def test_go_tests_and_its_cache_keeps_no_result(
    warm_go_cache, passes, bare, root, program, monkeypatch
):
    test = 'package demo\nimport "testing"\nfunc TestIt(t *testing.T) { t.Log("%s") }\n'
    write(root, {"go.mod": "module demo\ngo 1.18\n", "demo_test.go": test % "first"})
    write(root.parent / "config", {"go/telemetry/mode": "off"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root.parent / "config"))
    monkeypatch.setenv("GOCACHE", warm_go_cache)
    argv = [need(program), "test", "-vet=off", "-v", "."]
    bare(argv)
    assert "(cached)" in passes(argv)
    write(root, {"demo_test.go": test % os.urandom(8).hex()})

    assert "--- PASS: TestIt" in passes(argv)
    assert b"(cached)" not in bare(argv)


@pytest.fixture
def uv_run(bare, root, outside):
    """The command, for a project whose one dependency is in its environment and the cache."""
    info = {
        "METADATA": "Metadata-Version: 2.1\nName: six\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    files = {"six.py": "N = 6\n", **{f"six-1.dist-info/{name}": info[name] for name in info}}
    write_zip(outside / "six-1-py3-none-any.whl", files)
    serve = [*PYTHON, "-u", "-m", "http.server", "-b", "127.0.0.1", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    argv = [
        need("uv"),
        "run",
        "--python",
        sys.executable,
        "python",
        "-c",
        "import six; print(six.N)",
    ]
    with subprocess.Popen(serve, cwd=outside, text=True, **pipes) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().split()[5]}/six-1-py3-none-any.whl"
            project = 'name = "demo"\nversion = "1"\nrequires-python = ">=3.11"'
            write(root, {"pyproject.toml": f'[project]\n{project}\ndependencies = ["six @ {url}"]'})
            bare(argv)
        finally:
            server.kill()
    return [*argv[:2], "--offline", *argv[2:]]


@on(EACH)
def test_uv_runs_and_installs_from_its_cache_or_names_the_flag(
    passes, run, machine, uv_run, root, home
):
    assert passes(uv_run) == "6\n"
    assert run([*uv_run[:-1], "exit(1)"]).hints == ()
    shutil.rmtree(root / ".venv")

    if machine.backend == "namespaces":
        assert passes(uv_run) == "6\n"
    else:
        assert run(uv_run).hints[-1].endswith(f"--writable {home}/.cache/uv")
        assert run(uv_run, settings={"writable": (home / ".cache/uv",)}).stdout == b"6\n"


@on(EACH)
def test_java_makes_a_temporary_file(passes, root):
    write(root, {"Temp.java": JAVA})

    assert passes([need("java"), "-XX:TieredStopAtLevel=1", "Temp.java"]) == "true\n"


@on(EACH)
def test_npm_tests_and_its_cache_stays_as_it_was(passes, bare, root, home):
    write(root, {"package.json": json.dumps({"scripts": {"test": "echo 42"}})})
    argv = [need("npm"), "test", "--offline", "--silent", "--no-update-notifier"]
    bare(argv)
    assert list(home.glob(".npm/_logs/*"))

    assert passes(argv) == "42\n"


@on(SECCOMP)
def test_only_a_cache_that_would_be_of_no_use_is_moved(run, root, home, monkeypatch):
    def moved(**options):
        lines = run('env | grep "$TMPDIR/"', **options).stdout.decode().split()
        return {line.partition("=")[0] for line in lines}

    assert moved() == {"XDG_CACHE_HOME", "GOCACHE", "UV_CACHE_DIR"}
    write(home, {".cache/file": "", ".cargo/file": "", "modules/file": ""})
    write(root, {"go.env": f"GOMODCACHE={home}/modules\n"})
    monkeypatch.setenv("GOENV", str(root / "go.env"))
    assert moved(settings={"writable": (home / ".cache",)}) == set()
    assert moved(env={"GOCACHE": "/own"}) == {"UV_CACHE_DIR"}
    write(root, {"pyproject.toml": '[tool.ruff]\ncache-dir = "a"\n'})
    assert moved() == {"GOCACHE", "UV_CACHE_DIR"}
    write(root, {"pyproject.toml": '[project]\n[tool.uv]\nmanaged = true\ncache-dir = "a"\n'})
    assert moved(network=NetworkPolicy.ALLOW) == {"GOCACHE", "npm_config_cache", "GRADLE_USER_HOME"}


@on(SECCOMP)
def test_the_users_java_options_come_last(run, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx1g")

    assert run('echo "${JAVA_TOOL_OPTIONS/$TMPDIR}"').stdout == b'-Djava.io.tmpdir="" -Xmx1g\n'


@on(EACH)
def test_a_sessions_tmpdir_lasts_until_it_closes(machine, root):
    with stella.Session(root, sandbox="all", sandbox_backend=machine.backend) as session:

        def bash(line):
            return session.call("bash", {"command": line}).output

        bash('echo "$TMPDIR" > where; echo kept > "$TMPDIR/file"; chmod 0 "$TMPDIR"')
        first = Path((root / "where").read_text().strip())
        assert "kept" in bash('cat "$TMPDIR/file"')
        shutil.rmtree(first)
        bash('touch "$TMPDIR/file" && echo "$TMPDIR" > where')
        second = Path((root / "where").read_text().strip())
        assert (second / "file").exists()

    assert not second.exists()


@on(promising("writes", EACH))
def test_the_flag_names_the_folder_that_the_error_is_about(run, machine, home):
    write(home, {"a b/old/file": "", ".profile": ""})
    error = "Read-only file system" if machine.backend == "namespaces" else "Permission denied"
    flags = {
        "mkdir -p ~/'a b'/new/deep": f"'{home}/a b'",
        f"{PYTHON[0]} -c \"open('{home}/a b/old/file', 'w')\"": f"'{home}/a b/old'",
        "mkdir -p ~/.gradle/caches": f"{home}/.gradle, after mkdir -p {home}/.gradle",
        "mkdir -p ~/go/pkg/mod": f"{home}/go/pkg, after mkdir -p {home}/go/pkg",
        "mkdir ~/.m2": f"{home}/.m2, after mkdir -p {home}/.m2",
        "echo >> ~/.profile": f"{home}/.profile",
        f"printf 'cannot make `{home}/x`\\n\\nCaused by:\\n  {error}\\n'; false": (
            f"{home}/x, after creating it"
        ),
    }

    for line, flag in flags.items():
        assert [each.partition("--writable ")[2] for each in run(line).hints] == [str(flag)], line


@on(EACH)
def test_an_ordinary_failure_gets_no_hint_wherever_its_output_goes(run, cli, machine):
    lines = (
        "echo 'FAILED test_a.py: Permission denied (publickey)' >&2; exit 1",
        "touch closed; chmod 0 closed; cat ./closed || ! rm -f closed",
        "mkdir -p /usr made; ls /usr > made/list 2> /dev/null; cp /etc/passwd made; false",
    )
    for line in lines:
        assert run(line).hints == (), line
    done = cli("--sandbox-backend", machine.backend, "exec", "sh", "-c", lines[-1])
    assert (done.returncode, "stella:" in done.stderr) == (1, False), done.stderr
