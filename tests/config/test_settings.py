import os
from pathlib import Path

import pytest

from stella import UsageError
from stella.config.loading import load_settings, trust_project
from stella.config.locations import find_workspace
from stella.config.options import OPTIONS
from stella.config.settings import Settings


@pytest.fixture
def notices():
    return []


@pytest.fixture
def load(root, user_scope, notices):
    def load(project=None, user=None, **flags):
        for folder, text in ((root, project), (user_scope, user)):
            if text is not None:
                data = text if isinstance(text, bytes) else text.encode()
                (folder / "stella.toml").write_bytes(data)
        notices.clear()
        return load_settings(root, flags, lambda notice: notices.append(notice.message))

    return load


def test_every_setting_has_exactly_one_option():
    fields = [(name, key) for name, section in vars(Settings()).items() for key in vars(section)]

    assert sorted(fields) == sorted((option.section, option.key) for option in OPTIONS)


def test_each_scope_beats_the_one_before_key_by_key(load, monkeypatch):
    assert load().run.max_steps == 200
    assert load(user="[run]\nmax_steps = 1\nbudget = 2.5").run.max_steps == 1
    assert load(project="[run]\nmax_steps = 2").run.max_steps == 2
    monkeypatch.setenv("STELLA_MAX_STEPS", "3")
    assert load().run.max_steps == 3
    settings = load(max_steps=4)
    assert (settings.run.max_steps, settings.run.budget) == (4, 2.5)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(load, codec):
    assert load("# é\r\n[run]\r\nmax_steps = 7\r\n".encode(codec)).run.max_steps == 7


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[run]\nmax_steps = 0", r"\[run\] max_steps must be a whole number from 1 to"),
        ("[run]\nmax_steps = true", "whole number"),
        ("[run]\nmax_steps = '5'", "whole number"),
        ("[run]\nbudget = nan", "US dollars above 0"),
        ("[run]\nbash_timeout_ms = 600001", "from 1 to 600000, not 600001"),
        ("[sandbox]\nscope = 'none'", "one of foundry, all"),
        ("[sandbox]\nscope = ['all']", "one of foundry, all"),
        ("[sandbox]\nrequire = ['netwrk']", "a list, each one of network"),
        ("[model]\nname = 'gpt'", "PROVIDER/NAME"),
        ("[model]\nbase_url = 'localhost:80'", "http://"),
        ("sandbox = 'all'", r"must be a \[sandbox\] table"),
        ("[run\n", r"not valid TOML.*line 1"),
        (b"\n# caf\xe9\n", "line 2 is not UTF-8"),
        ("#" * (1 << 20) + "\n", "limit of 1 MiB"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_value_names_the_file_the_key_and_what_is_allowed(load, root, text, complaint):
    with pytest.raises(UsageError, match=complaint) as raised:
        load(text)

    assert str(root / "stella.toml") in str(raised.value)


def test_a_bad_flag_or_variable_is_named(load, monkeypatch):
    with pytest.raises(UsageError, match="--budget must be"):
        load(budget="lots")
    with pytest.raises(UsageError, match="no option max_step; the nearest is max_steps"):
        load(max_step=3)
    monkeypatch.setenv("STELLA_FAIL_ON_DENIAL", "maybe")
    with pytest.raises(UsageError, match="STELLA_FAIL_ON_DENIAL must be true or false"):
        load()


def test_a_fifo_in_the_files_place_does_not_hang(load, root):
    os.mkfifo(root / "stella.toml")

    with pytest.raises(UsageError, match="not a regular file"):
        load()


def test_an_unknown_key_gets_the_nearest_name(load, notices):
    assert load("[run]\nmax_step = 3\n[sandbx]\nscope = 'all'") == Settings()
    assert notices[0].endswith("unknown key [run] max_step; the nearest is [run] max_steps")
    assert notices[1].endswith("the nearest is [sandbox] scope")


@pytest.fixture
def policy(tmp_path):
    def write(text):
        (tmp_path / "policy.toml").write_text(text)
        return tmp_path / "policy.toml"

    return write


def test_a_policy_beats_the_project_and_yields_to_variables_and_flags(load, policy, monkeypatch):
    file = policy("[run]\nmax_steps = 2\n[ledger]\ntrack = false")

    settings = load(project="[run]\nmax_steps = 1\nbudget = 3", policy=file)

    assert (settings.run.max_steps, settings.run.budget, settings.ledger.track) == (2, 3, False)
    monkeypatch.setenv("STELLA_POLICY", str(file))
    assert load().run.max_steps == 2
    monkeypatch.setenv("STELLA_MAX_STEPS", "3")
    assert (load().run.max_steps, load(max_steps=4).run.max_steps) == (3, 4)


def test_flags_add_to_a_policys_lists_which_replace_the_files(load, policy, root):
    user = "[sandbox]\nallow_hosts = ['user.test']\nrequire = ['writes']"
    file = policy("[sandbox]\nallow_hosts = ['a.test']\nrequire = []\nwritable = ['cache']")

    sandbox = load(user=user, policy=file, allow_host=["b.test", "a.test"]).sandbox

    assert sandbox.allow_hosts == ("a.test", "b.test")
    assert (sandbox.require, sandbox.writable) == (("writes",), (root / "cache",))


def test_an_untrusted_project_does_not_cost_a_policy_its_network_allowlist(load, policy):
    file = policy("[sandbox]\nscope = 'all'\n[foundry]\nnetwork_allowlist = ['ours']")

    settings = load(project="[foundry]\nnetwork_allowlist = ['theirs']", policy=file)

    assert settings.foundry.network_allowlist == ("ours",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[sandbox]\nallow_host = ['a.test']", r"the nearest is \[sandbox\] allow_hosts"),
        ("allow_hosts = ['a.test']", r"the nearest is \[sandbox\] allow_hosts"),
        ("[sandbx]", "unknown key sandbx"),
        ("[sandbox]\nallow_hosts = 'a.test'", r"must be a list, each HOST\[:PORT\]"),
        ("[sandbox]\nallow_hosts = ['*']", r"a bare \*"),
        ("[sandbox", "not valid TOML"),
    ],
)
def test_a_fault_in_a_policy_is_an_error_that_names_the_file(load, policy, text, complaint):
    with pytest.raises(UsageError, match=f"policy.toml.*{complaint}"):
        load(policy=policy(text))


@pytest.mark.parametrize(
    ("named", "complaint"),
    [("absent.toml", "does not exist"), (".", "not a regular"), ("", "must be"), (1, "must be")],
)
def test_a_policy_that_cannot_be_read_is_an_error(load, named, complaint):
    with pytest.raises(UsageError, match=complaint):
        load(policy=named)


STRICT = """
[sandbox]
scope = "all"
require = ["writes"]
fail_on_denial = true
memory_mb = 100
"""
LOOSENINGS = [
    "[model]\nbase_url = 'http://127.0.0.1:1'",
    "[sandbox]\nscope = 'foundry'",
    "[sandbox]\nbackend = 'none'",
    "[sandbox]\nrequire = ['network']",
    "[sandbox]\nfail_on_denial = false",
    "[sandbox]\nwritable = ['/']",
    "[sandbox]\npass_env = ['ANTHROPIC_API_KEY']",
    "[sandbox]\nallow_hosts = ['example.com']",
    "[sandbox]\nallow_sockets = ['db.sock']",
    "[sandbox]\nexpected_denials = ['example.com']",
    "[sandbox]\nmemory_mb = 101",
    "[sandbox]\nmax_processes = 5000",
]


@pytest.mark.parametrize("request_", LOOSENINGS)
def test_only_a_trusted_project_loosens_anything(load, notices, request_):
    users_own = load(user=STRICT)

    assert load(project=request_) == users_own
    assert len(notices) == 1
    assert "not trusted" in notices[0]

    # With `fail_on_denial`, the scope is `all` whoever says otherwise.
    trusted = load(trust_project=True, fail_on_denial=False if "scope" in request_ else None)
    assert trusted != users_own
    assert notices == []


@pytest.mark.parametrize("request_", LOOSENINGS)
def test_a_policy_needs_no_trust(load, notices, policy, request_):
    lenient = {"fail_on_denial": False} if "scope" in request_ else {}
    users_own = load(user=STRICT, **lenient)

    settings = load(policy=policy(request_), **lenient)

    assert (settings != users_own, notices) == (True, [])


def test_any_project_may_tighten(load, notices):
    sandbox = load(project=STRICT + "max_processes = 9").sandbox

    assert (sandbox.scope, sandbox.require, sandbox.memory_mb) == ("all", ("writes",), 100)
    assert (sandbox.fail_on_denial, sandbox.max_processes, notices) == (True, 9, [])


def test_trust_ends_when_the_file_changes_and_does_not_travel_with_a_copy(load, root, tmp_path):
    text = "[sandbox]\nwritable = ['../cache']\n"
    assert load(text).sandbox.writable == ()

    [request] = trust_project(root, pytest.fail)

    assert (request.setting, request.needs_trust) == ("[sandbox] writable", True)
    assert load().sandbox.writable == (root.parent / "cache",)
    (tmp_path / "stella.toml").write_text(text)
    assert load_settings(tmp_path, {}, print).sandbox.writable == ()
    assert load(text + "# edited").sandbox.writable == ()


def test_lists_come_from_variables_and_keywords(load, monkeypatch):
    monkeypatch.setenv("STELLA_REQUIRE", "network, writes")

    sandbox = load(writable=[Path("/usr")]).sandbox

    assert (sandbox.require, sandbox.writable) == (("network", "writes"), (Path("/usr"),))


@pytest.mark.parametrize("marker", [".git", "stella.toml", ".stella/store.db"])
def test_the_workspace_is_the_nearest_marked_folder(root, monkeypatch, marker):
    (root / "a/b").mkdir(parents=True)
    (root / marker).parent.mkdir(exist_ok=True)
    (root / marker).touch()
    monkeypatch.chdir(root / "a/b")

    assert find_workspace() == root

    monkeypatch.setenv("HOME", str(root))
    assert find_workspace() == root / "a/b"
    monkeypatch.chdir(root)
    assert find_workspace() == root


def test_a_state_folder_that_is_a_link_is_refused(root, tmp_path):
    (root / ".stella").symlink_to(tmp_path)

    with pytest.raises(UsageError, match="symlink"):
        find_workspace(root)


@pytest.mark.parametrize("text", ["", " : "])
def test_text_that_names_nothing_is_not_an_empty_list(root, text):
    with pytest.raises(UsageError, match="--only-write must be"):
        load_settings(root, {"only_write": text}, print)


def test_what_a_file_a_variable_and_a_flag_require_all_holds(load, monkeypatch):
    monkeypatch.setenv("STELLA_REQUIRE", "process-tree,writes")

    sandbox = load(user="[sandbox]\nrequire = ['writes']", require=["network"]).sandbox

    assert sorted(sandbox.require) == ["network", "process-tree", "writes"]


def test_a_flag_does_not_drop_the_guarantee_that_a_file_requires(cli, root):
    command = ["exec", "--allow-network", "--require", "process-tree", "--", "touch", "ran"]
    (root / "stella.toml").write_text("[sandbox]\nrequire = ['network']")

    done = cli(*command)

    assert (done.returncode, (root / "ran").exists()) == (125, False)
    assert "the network guarantee is required" in done.stderr
