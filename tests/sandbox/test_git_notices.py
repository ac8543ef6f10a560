"""Git commands that meet a control file."""

import pytest
from confinements import CURRENT, named, on, promising

from stella.git.upstream import changes_only_upstreams

CONFIG = '[core]\n\tbare = false\n[remote "origin"]\n\turl = ../a\n'
BRANCH = '[branch "a/b"]\n\tremote = origin\n\tmerge = refs/heads/main\n'


@pytest.fixture
def clone(bare, repository):
    """On `main`. Its remote's `changed` has another stella.toml, and `removed` has none."""
    bare(
        "git checkout -qB main && echo '# 1' > stella.toml && git add . && git commit -qm 1 &&"
        "git checkout -qb changed && echo '# 2' > stella.toml && git commit -qam 2 &&"
        "git checkout -qb removed && git rm -q stella.toml && git commit -qm 3 &&"
        "git checkout -q main && git remote add origin . && git fetch -q origin"
    )
    return repository


@on(promising("control-files", CURRENT))
@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("checkout changed", "protects stella.toml"),
        ("checkout removed", "protects stella.toml"),
        ("switch -c x origin/main", "`git branch -u origin/main x`"),
        ("switch --no-track -c x origin/main", None),
        ("switch -c x", None),
    ],
)
def test_a_checkout_that_stops_half_way_is_told_though_git_is_not_heard(run, clone, line, notice):
    hints = run(f"git {line} 2> /dev/null").hints

    assert ["half way" in each and notice in each for each in hints] == [True] * bool(notice)


@on(promising("control-files", CURRENT))
def test_a_script_that_runs_git_is_told_by_its_output(run, clone):
    (clone / "script").write_text("git merge changed")

    assert "half way: the sandbox protects stella.toml" in run("sh script").hints[0]


@on(promising("control-files", CURRENT))
def test_staging_a_protected_file_is_no_stop(run, clone):
    (clone / "stella.toml").write_text("# the user's\n")

    assert run("git add stella.toml && git switch -c x").hints == ()


@on(named("seccomp", machines=CURRENT))
def test_setting_an_upstream_is_no_violation(run, bare, clone):
    assert run("git switch -c x origin/main").violations == ()
    assert bare("git config branch.x.remote") == b"origin\n"
    assert run("git switch main && git branch -m x y && git branch -D y").violations == ()
    assert len(run("git config branch.main.remote ../elsewhere").violations) == 1


@pytest.mark.parametrize(
    ("after", "is_harmless"),
    [
        (CONFIG + BRANCH, True),
        (BRANCH + CONFIG, True),
        (CONFIG + BRANCH.replace("origin", "ext::sh"), False),
        (CONFIG + BRANCH.replace("refs/heads/main", "--upload-pack=x"), False),
        (CONFIG + BRANCH + "\tpushRemote = origin\n", False),
        (CONFIG + BRANCH + "[core]\n\tfsmonitor = x\n", False),
        (CONFIG + '[branch "a"] [core] fsmonitor = x\n', False),
        # The header takes the next key out of its section, and this key is in another.
        (CONFIG.replace("\tbare", '[branch "a"]\n\tbare'), False),
        (CONFIG + "\tmerge = x\n", False),
    ],
)
def test_only_an_upstream_is_harmless(after, is_harmless):
    assert changes_only_upstreams(CONFIG, after) == is_harmless
