"""Inputs as Windows, editors and people save them."""

import json

import pytest

import stella
from stella.config.toml import parse_toml
from stella.core.errors import UsageError
from stella.providers.scripted import ScriptedProvider

SKILL = "---\nname: menu\ndescription: The café's menu\n---\nCrème.\n"
SAVINGS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "two marks": lambda text: f"\ufeff{text}".encode("utf-8-sig"),
}


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def notices(summary):
    return [event.message for event in summary.events if event.type == "notice"]


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_every_input_of_a_run_is_read_however_it_was_saved(cli, root, user_scope, save):
    calls = [{"name": "greet"}, {"name": "use_skill", "input": {"name": "menu"}}]
    replies = [{"tool_calls": calls}, {"text": "Voilà"}]
    script = "\n".join(json.dumps(each, indent="\t", ensure_ascii=False) for each in replies)
    manifest = 'name = "greet"\ndescription = "Hi"\ncommand = [\n\t"echo",\n\t"olé",\n]\n'
    put(root / "s.jsonl", save(script))
    put(root / "stella.toml", save('# Réglages\n[model]\nname = "script/s.jsonl"\n'))
    put(root / "AGENTS.md", save("Use thé.\n"))
    put(root / ".stella/tools/greet.toml", save(manifest))
    put(root / ".stella/skills/menu/SKILL.md", save(SKILL))
    put(user_scope / "mcp.toml", save("# None yet.\n"))

    run = cli.json("run", "--trust-project", "--no-pipeline", "-", input=save("Thé?\n"), text=False)

    told = [each.get("output") or each.get("message") for each in run["events"]]
    assert [*filter(None, told), run["text"]] == ["olé\n", "Crème.", "Voilà"]
    assert cli.json("runs")["runs"][0]["task"].strip() == "Thé?"


@pytest.mark.parametrize(
    ("source", "step"),
    [
        ("a = \u201cb\u201d".encode(), "curly quotes"),
        (b'a = "C:\\Users\\me"', "a backslash starts an escape"),
        ("a =\xa01".encode(), "odd space"),
        (b'{\n  "mcpServers": {}\n}', "looks like JSON"),
        (b"a: 1", "looks like JSON or YAML"),
        (b"```toml\na = 1\n```", "Markdown fence"),
        (b"// note", "starts with #"),
        (b"a = True", "small letters"),
        (b"a = all", "put the text in quotes"),
        (b"a = [1,\n", "fix that line"),
        ('\na = "é"'.encode("cp1252"), "line 2 is not UTF-8"),
        ("a = 1".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        (b"a = " + b"9" * 5000, "too many digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_in_toml_is_named_with_its_cure(source, step):
    with pytest.raises(UsageError, match=step):
        parse_toml(source, "file.toml")


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("{\u201ctext\u201d: 1}", "curly quotes"),
        ('{"text": "C:\\Users"}', "write a backslash as"),
        ('{"text": "a"},\n{"text": "b"}', "no commas between"),
        ('[\n  {"text": "a"}\n]', "must be a JSON object"),
    ],
)
def test_a_slip_in_a_script_is_named_with_its_cure(root, text, step):
    with pytest.raises(UsageError, match=f"line 2: .*{step}"):
        ScriptedProvider(str(put(root / "s.jsonl", f"\n{text}".encode())))


def test_prose_in_a_windows_code_page_is_used_with_a_notice(root, script):
    put(root / "AGENTS.md", "Use thé daily.\n".encode("cp1252"))
    put(root / ".stella/skills/menu/SKILL.md", SKILL.encode("cp1252"))

    with stella.Session(root, script(("use_skill", {"name": "menu"}), "Done.")) as session:
        summary = session.run("Go.", pipeline=False)

    assert [event.ok for event in summary.events if event.type == "tool_result"] == [True]
    assert ["save it as UTF-8" in each for each in notices(summary)] == [True, True]
