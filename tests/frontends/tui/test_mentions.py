"""Which words of a prompt are paths, and which prompts are commands."""

import pytest
from trees import populate

from stella.frontends.tui.commands import shell_command
from stella.frontends.tui.mentions import (
    completions,
    mention_of,
    mentioned_paths,
    partial_mention,
    with_folders,
)

ODD = ["my notes.txt", 'it\'s "so".md', "back\\slash", "a,b (1).txt", "日本語.txt", "@types/a.ts"]
FILES = ["app.py", "app/main.py", "Makefile", "cache", "example.com", "types/a.ts", *ODD]


@pytest.fixture
def tree(root):
    populate(root, dict.fromkeys(FILES, ""))
    return root


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("see @app.py and @Makefile, then @app.py.", ["app.py", "Makefile"]),
        ("(@app/main.py:12) or @app.py's top?", ["app/main.py", "app.py"]),
        ('@"my notes.txt" is @my\\ notes.txt', ["my notes.txt"]),
        ("all of @app/.", ["app/"]),
        ("請看@app.py的内容", ["app.py"]),
        ("@app.py\n@Makefile\nare related", ["app.py", "Makefile"]),
        ("@app/mian.py", ["app/mian.py"]),
        ("write to me@example.com or josé@example.com", []),
        ("git@example.com:app.py https://example.com/@app.py", []),
        ("add @app.route('/') and @property to @app, with @types/node", []),
        ("@cache\n@other(1)\ndef f(): ...", []),
        ("`@cache` is slow:\n```\n@app.py\n```", []),
        ("@@ -1 +1 @@ @ @. @\0 @" + "x" * 5000, []),
    ],
)
def test_only_what_is_meant_as_a_path_is_attached(tree, text, paths):
    assert mentioned_paths(text, tree) == paths


@pytest.mark.parametrize("path", ODD)
def test_a_completed_path_is_read_back_as_it_is(tree, path):
    assert mentioned_paths(f"see {mention_of(path)} now", tree) == [path]
    assert partial_mention(f"see {mention_of(path)}") == (4, path)


@pytest.mark.parametrize(
    ("typed", "first"),
    [("@MA", "Makefile"), ("@main", "app/main.py"), ("@app/", "app/main.py"), ('@"my n', ODD[0])],
)
def test_a_path_is_completed_from_its_start_or_its_name(typed, first):
    assert completions(partial_mention(typed).path, with_folders(FILES), 5)[0] == first


@pytest.mark.parametrize("text", ["me@ex", "@app.py and", '@"my notes.txt"'])
def test_no_menu_opens_outside_a_mention(text):
    assert partial_mention(text) is None


def test_only_a_leading_bang_before_a_command_runs():
    commands = ["!ls -l", "! ls -l", "![ -e a ]"]
    texts = ["!", "!!! help", "![shot](a.png)", "!= is wrong", " !important", "no !ls"]

    assert list(map(shell_command, commands)) == ["ls -l", "ls -l", "[ -e a ]"]
    assert not any(map(shell_command, texts))
