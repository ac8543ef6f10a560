"""The manual is true: its examples run, its links lead somewhere, and it leaves nothing out."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt
from model_server import KEY, ModelServer, Says
from trees import need, populate

import stella
from stella.cli import stella as group
from stella.config.options import OPTIONS

CHECKOUT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md"))]

# Every other shell block is run. These are known by how they start.
NOT_RUN = {
    "python3 -m venv": "installs from the network; .ci/run tests an installed wheel",
    "pytest benchmarks/": "takes minutes",
    "docker run": "needs a Docker engine",
    "claude mcp add": "needs another agent's program",
}
# Where a page tells the reader to save its manifest and its script.
SAVED_AS = {
    "docs/custom-tools.md": ".stella/tools/count_lines",
    "docs/foundry.md": ".stella/tools/proposed/field",
}
PROJECT = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n",
    "Makefile": "test:\n\ttouch tested\n",
    "README.md": "# Dates\n",
    "package.json": '{"version": "1.4.0"}\n',
    "src/dates.py": "WEEK = 7\n",
    "tests/test_dates.py": "def test_dates():\n    exec(open('src/dates.py').read())\n",
    "a.txt": "a\n",
    "old.csv": "1\n",
    "new.csv": "2\n",
}
# Whatever the task, the model makes these calls, and as a judge it is satisfied.
WORK = [
    ("write_file", {"path": "src/dates.py", "content": "WEEK = 7\nYEAR = 52\n"}),
    ("bash", {"command": "touch src/__init__.py"}),
]
VERDICT = ("verdict", {"passed": True, "summary": "It works."})


def text_of(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def parsed(page):
    return MarkdownIt().enable("table").parse(text_of(page))


def blocks(page, *languages):
    return [each.content for each in parsed(page) if each.info.strip() in languages]


def shell_blocks(page):
    return blocks(page, "sh", "bash", "shell")


def examples(page):
    return [block for block in shell_blocks(page) if not block.startswith(tuple(NOT_RUN))]


def obliging_model(request):
    tools = {tool.get("function", tool)["name"] for tool in request.get("tools", ())}
    if "verdict" in tools:
        return Says(calls=[VERDICT])
    is_first = all(each["role"] != "assistant" for each in request["messages"])
    return Says(calls=WORK) if "write_file" in tools and is_first else Says("Done.")


def obliging_script(path):
    """The same model, for a page that names none, since loading an SDK takes seconds."""
    lines = [
        {"stage": stage, "tool_calls": [{"name": name, "input": given} for name, given in calls]}
        for stage, calls in [("execute", WORK), ("execute", []), ("judge", [VERDICT])]
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return f"script/{path}"


@pytest.fixture
def model_url(cli, root, tmp_path, monkeypatch):
    """A reader's machine: a small project, Stella on the PATH, and every model on loopback."""
    populate(root, PROJECT)
    (tmp_path / "home/.cache/uv").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("PATH", str(cli.path.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("TASK", "Count the weeks in a year")
    with ModelServer() as server:
        server.intercept = obliging_model
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server.url


def run_at_a_terminal(argv, folder):
    """The reader answers yes to any question."""
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
        keyboard.write(b"y\n" * 10)
        subprocess.run(argv, cwd=folder, stdin=terminal, timeout=300, check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_a_pages_shell_examples_run_in_order_as_written(page, model_url, root, monkeypatch):
    code = "".join(examples(page))
    for program in re.findall(r"\b(jq|make) (?:-|test)", code):
        need(program)
    if "_API_KEY" not in code:
        monkeypatch.setenv("STELLA_MODEL", obliging_script(root.parent / "model.jsonl"))

    for block in examples(page):
        if block.startswith("#!"):
            [manifest] = blocks(page, "toml")
            populate(root, {f"{SAVED_AS[page]}.toml": manifest, f"{SAVED_AS[page]}.sh": block})
        else:
            # The one change: on the developer's machine, a fixed port may be someone else's.
            block = re.sub(r"http://(127\.0\.0\.1|localhost):\d+", model_url, block)
            run_at_a_terminal(["bash", "-exo", "pipefail", "-c", block], root)


def test_the_python_example_runs_as_written(model_url, root, monkeypatch):
    monkeypatch.setenv("STELLA_BASE_URL", f"{model_url}/v1")
    program, _ = blocks("docs/python.md", "python")

    run_at_a_terminal([sys.executable, "-W", "error", "-c", program], root)

    assert (root / "a.txt").read_text() == "b\n"
    assert "YEAR" in (root / "src/dates.py").read_text()


def test_the_code_runner_prints_what_its_comment_says(root):
    _, program = blocks("docs/python.md", "python")

    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", program], cwd=root)

    assert printed.decode() == program.rpartition("# ")[2]


@pytest.mark.parametrize("start", NOT_RUN)
def test_an_exemption_goes_when_its_example_does(start):
    assert any(block.startswith(start) for page in PAGES for block in shell_blocks(page))


def links(page):
    inline = [child for token in parsed(page) for child in token.children or ()]
    targets = [each.attrs.get("href") or each.attrs.get("src") for each in inline]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = parsed(page)
    titles = [tokens[at + 1] for at, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, "benchmarks/README.md"])
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = (CHECKOUT / page).parent / path if path else CHECKOUT / page

        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", text_of("README.md"))

    assert sorted(listed) == PAGES[1:]


def mentions(text, words):
    return re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text)


def missing(expected, pages=PAGES):
    text = "".join(map(text_of, pages))
    return sorted(words for words in expected if not mentions(text, words))


def commands(command=group, name="stella"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from commands(command.get_command(context, word), f"{name} {word}")


def flags(command):
    return {flag for each in command.params for flag in each.opts if flag.startswith("--")}


def test_every_command_is_in_the_list_with_its_own_flags():
    rows = re.findall(r"(?m)^\| `stella.*", text_of("docs/commands.md"))
    absent = []
    for name, command in commands():
        own = "".join(row for row in rows if mentions(row.partition("` | ")[0], name))
        expected = [name, *(flags(command) - flags(group))]
        absent += [(name, words) for words in expected if not mentions(own, words)]

    assert absent == []


def test_every_global_flag_and_variable_is_in_the_settings():
    sources = [*CHECKOUT.glob("stella/**/*.py*"), *CHECKOUT.glob("native/**/*.[ch]")]
    code = "".join(path.read_text("utf-8") for path in sources if path.suffix != ".pyc")
    named = re.findall(r'"(STELLA_[A-Z_]*[A-Z])"', code)
    derived = [option.variable for option in OPTIONS if option.variable]

    assert "STELLA_HOME" in named
    assert missing({*flags(group) - {"--version"}, *named, *derived}, ["docs/settings.md"]) == []


def test_every_setting_is_in_the_manual():
    assert missing(f"[{option.section}] {option.key}" for option in OPTIONS) == []


def test_every_public_name_is_on_the_python_page():
    members = [
        name for name in dir(stella.Session) + dir(stella.Sandbox) if not name.startswith("_")
    ]
    members += [*stella.Outcome.__annotations__, *stella.ToolResult.__annotations__]

    assert missing([*dir(stella), *members], ["docs/python.md"]) == []


@pytest.mark.parametrize(
    "page", ["docs/architecture.md", "docs/contributing.md", "docs/sandbox.md"]
)
def test_every_source_file_that_a_page_names_exists(page):
    named = re.findall(r"`(\w+/[\w/]+\.(?:pyx?|[ch]))`", text_of(page))

    assert named
    roots = (CHECKOUT, CHECKOUT / "stella")
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
