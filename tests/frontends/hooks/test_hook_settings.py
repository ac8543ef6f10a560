"""Installing and removing the hooks loses nothing of the user's."""

import codecs
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stella.core.errors import StellaError, UsageError
from stella.frontends.hooks.agents import AGENTS
from stella.frontends.hooks.install import hook_settings, install, installed_hooks, uninstall
from stella.frontends.hooks.jsonc import JsonDocument
from stella.frontends.hooks.options import HookOptions

CLAUDE, OPTIONS = AGENTS["claude"], HookOptions("/opt/my tools/stella", {})
OWN_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint // it"}]}
COMMENTED = """// Mine.
{
\t"theme": "größe", /* a "comment", } */
\t"hooks": {
\t\t"PreToolUse": [
\t\t\t{"hooks": []} // the last
\t\t]
\t},
\t"big": 1.000000000000000000001e2 // no comma
}"""
PLAIN = json.dumps({"hooks": {"Stop": [OWN_HOOK]}, "env": {}}, indent=4) + "\n"
FILES = {
    "plain": PLAIN.encode(),
    "empty object": b"{}\n",
    "one line": b'{"a":[1,{"b":null}],"hooks":{"Stop":[{"hooks":[]}]}}',
    "comments": COMMENTED.encode(),
    "BOM and CRLF": codecs.BOM_UTF8 + COMMENTED.replace("\n", "\r\n").encode(),
    "UTF-16": PLAIN.encode("utf-16"),
    "Latin-1": COMMENTED.encode("latin-1"),
}
VALUES = st.recursive(
    st.none() | st.text('a"/*\\,:]', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a/", max_size=2), inner),
    max_leaves=5,
)


@pytest.fixture
def file(root):
    (root / ".claude").mkdir()
    return root / ".claude/settings.json"


@pytest.mark.parametrize("kind", FILES)
def test_install_can_be_repeated_and_uninstall_gives_the_same_bytes_back(root, file, kind):
    file.write_bytes(FILES[kind])

    assert [install(CLAUDE, file, OPTIONS) for _ in range(2)] == [True, False]
    assert [each.command for each in installed_hooks(root)] == [
        "'/opt/my tools/stella' hooks handle claude"
    ]
    assert kind != "BOM and CRLF" or not re.search(rb"[^\r]\n", file.read_bytes())
    assert [uninstall(CLAUDE, file) for _ in range(2)] == [True, False]
    assert file.read_bytes() == FILES[kind]


def test_new_flags_replace_the_old_and_a_hook_added_to_stellas_group_stays(file):
    install(CLAUDE, file, OPTIONS)
    edited = json.loads(file.read_text())
    edited["hooks"]["PreToolUse"][0]["hooks"] += OWN_HOOK["hooks"]
    file.write_text(json.dumps(edited))
    confining = OPTIONS._replace(flags={"sandbox": "all"})

    install(CLAUDE, file, confining)

    hooks = json.loads(file.read_text())["hooks"]
    assert hooks["PreToolUse"].pop(0)["hooks"] == OWN_HOOK["hooks"]
    assert hooks == hook_settings(CLAUDE, confining)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{\n"a": 1,\n}', "line [23] is not JSON"),
        ("[]", "not a JSON object"),
        ('{"hooks": []}', "`hooks` is not an object"),
        ('{"hooks": {"Stop": 1}}', "hooks.Stop is not a list"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_file_that_cannot_be_understood_is_left_as_it_is(file, text, why):
    file.write_text(text)

    with pytest.raises(StellaError, match=f"was left as it is, since.*{why}"):
        install(CLAUDE, file, OPTIONS)

    assert file.read_text() == text


def test_a_symlink_and_the_mode_stay(file, tmp_path):
    target = tmp_path / "dotfiles.json"
    target.write_text("")
    target.chmod(0o640)
    file.symlink_to(target)

    install(CLAUDE, file, OPTIONS)

    assert (file.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert json.loads(target.read_text()) == {"hooks": hook_settings(CLAUDE, OPTIONS)}


def test_the_users_file_is_where_each_agent_looks(home, monkeypatch):
    def files():
        return [str(agent.hooks_file(None).relative_to(home)) for agent in AGENTS.values()]

    assert files() == [".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"]
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(variable, f"{home}/x")
    assert files() == ["x/settings.json", "x/hooks.json", "x/.gemini/settings.json"]


def test_a_path_in_a_flag_means_the_same_in_any_folder(root, monkeypatch):
    monkeypatch.chdir(root)
    flags = {"deny_read": ["keys"], "only_write": ["src/**"], "hide_secrets": True}

    assert HookOptions("stella", flags).command_line("x") == (
        f"stella hooks x --deny-read {root}/keys --hide-secrets --only-write 'src/**'"
    )
    with pytest.raises(UsageError, match=r"--deny-read would bind none.*add --sandbox all"):
        HookOptions("stella", flags).require_effect()


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=3), st.data())
def test_an_edit_changes_only_its_value_and_keeps_every_comment(values, data):
    gaps = st.sampled_from(["", " ", "\n", "/* , */", " // ]\n"])
    members = (data.draw(gaps) + json.dumps(each) + data.draw(gaps) for each in values)
    text = f"[{','.join(members)}{data.draw(gaps)}]"
    document = JsonDocument(text)

    document.append([], {"new": [1]})
    values = [*values, {"new": [1]}]
    while values:
        assert document.value == values
        document.remove([index := data.draw(st.integers(0, len(values) - 1))])
        del values[index]

    assert re.findall(r"/\* , \*/|// ]\n", document.text) == re.findall(r"/\* , \*/|// ]\n", text)
