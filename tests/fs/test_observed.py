"""A `Memo` is exact only while its computation asks through `observed`, which is checked here."""

import os
import sys

import pytest
from trees import git, populate

from stella.fs import observed
from stella.git.repository import Repository
from stella.policy import PathPolicy, UsedFiles
from stella.runtime.warm import WarmCache

CALLS = {os.stat, os.lstat, os.open, os.readlink, os.scandir, os.listdir, os.getcwd, open}
# The first only notes the index's key, which no kept value depends on.
MAY_ASK = {Repository._stat_index.__code__, observed.lexists.__code__}


def test_a_value_is_kept_until_an_answer_or_an_argument_differs(tmp_path):
    memo = observed.Memo(lambda name: [observed.link_target(str(tmp_path / name))])
    first = memo.get("a")
    (tmp_path / "b").symlink_to("one")
    assert memo.get("a") is first

    (tmp_path / "a").symlink_to("two")

    assert [first, memo.get("a"), memo.get("b")] == [[None], ["two"], ["one"]]


def test_a_computation_that_failed_is_tried_again(tmp_path):
    memo = observed.Memo(lambda: 1 / observed.isdir(str(tmp_path / "a")))
    with pytest.raises(ZeroDivisionError):
        memo.get()
    (tmp_path / "a").mkdir()
    assert memo.get() == 1


def unobserved_calls(compute):
    """What each `Memo` asks of the disk or the environment by any other way."""
    found = []

    def note(frame, event, called):
        is_variable = event == "call" and frame.f_code is os.environ.__getitem__.__code__
        if is_variable or (event == "c_call" and called in CALLS):
            codes = []
            while frame:
                codes, frame = [*codes, frame.f_code], frame.f_back
            if observed._observations.get() is not None and MAY_ASK.isdisjoint(codes):
                found.append([code.co_name for code in codes[:4]])

    sys.setprofile(note)
    try:
        compute()
    finally:
        sys.setprofile(None)
    return found


def test_the_kept_values_ask_in_no_other_way(user_scope, root, monkeypatch):
    git(root, "init", "-q")
    git(root, "commit", "-qm", "one", "--allow-empty")
    git(root, "worktree", "add", "-q", linked := root.parent / "linked")
    conditions = ("gitdir:~/", "gitdir:./", "onbranch:*", "hasconfig:remote.*.url:*")
    config = "".join(f'[includeIf "{each}"]path = ~/more\n' for each in conditions)
    populate(root, {"../global": config + "[core]hooksPath = ~/hooks\nexcludesFile = ~/ignore\n"})
    (root / ".git/hooks/pre-commit").symlink_to("../../check")
    (linked / "below").mkdir()
    monkeypatch.setenv("HOME", str(root.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(root.parent / "global"))
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    assert unobserved_calls(observed.Memo(lambda: os.path.exists(root)).get)

    for workspace in (root, linked, linked / "below"):
        policy, warm = PathPolicy(workspace), WarmCache(workspace)
        assert unobserved_calls(policy.control_paths) == []
        assert unobserved_calls(policy.watch_rules(UsedFiles(), lambda _: None).is_stale) == []
        assert unobserved_calls(lambda: warm._git.get(workspace)) == []  # noqa: B023
