"""Reading what a run changed, through the installed command: `--path`, `--review` and summaries."""

import json
import shlex

import pytest
from model_server import KEY, ModelServer, Says
from terminal import Terminal
from trees import need, populate


def price_list():
    """One line of 21 MB, in which one record costs 1234.56."""
    records = [f'{{"id":{n},"name":"product {n}","price":{n % 90}.99}}' for n in range(410_000)]
    records[200_000] = '{"id":200000,"name":"anvil","price":1234.56}'
    return f"[{','.join(records)}]"


def change(cli, script):
    done = cli("exec", "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done


def test_path_narrows_the_list_the_patch_and_the_json(cli, root):
    populate(root, {"src/a.py": "a\n", "src/b.txt": "b\n", "c.py": "c\n"})
    change(cli, r"for f in src/* c.py; do echo more >> $f; done; printf '\0' > d.bin")
    chosen = ("--path", "./src/*.txt", "--path", "/c.py")

    listed, patch = cli("files", *chosen), cli("files", "--diff", *chosen)
    document = cli.json("files", "--diff", "--path", "*.py")

    assert sorted(row.split()[1] for row in listed.stdout.splitlines()[1:]) == ["c.py", "src/b.txt"]
    assert (patch.stdout.count("diff --git"), "a.py" in patch.stdout, patch.stderr) == (
        2,
        False,
        "",
    )
    assert sorted(each["path"] for each in document["shell_changes"]) == ["c.py", "src/a.py"]
    assert (document["patch"].count("diff --git"), "b.txt" in document["patch"]) == (2, False)


def test_a_path_that_matches_nothing_says_so_and_a_bad_one_is_refused(cli):
    change(cli, "echo a > a.txt")

    nothing = cli("files", "--diff", "--path", "b.txt")

    assert (nothing.returncode, nothing.stdout) == (0, "")
    assert "no path of run 1 matches b.txt" in nothing.stderr
    assert [cli("files", "--path", glob).returncode for glob in ("", "../a")] == [2, 2]


def test_the_judge_and_a_person_see_a_price_a_bulk_change_and_a_small_edit(cli, root, monkeypatch):
    orders = "".join(f"{n},USD,{n % 997}\n" for n in range(500_000))
    populate(root, {"prices.json": price_list(), "orders.csv": orders, "app.py": "RATE = 7\n"})
    work = [
        ("edit_file", {"path": "prices.json", "old_string": "1234.56", "new_string": "1299.99"}),
        ("bash", {"command": "sed s/USD/EUR/ orders.csv > new && mv new orders.csv"}),
        ("edit_file", {"path": "app.py", "old_string": "7", "new_string": "8"}),
    ]
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer() as server:
        server.play(Says(calls=[("classify", {"task_class": "single_task"})]), Says(calls=work))
        server.play(Says("Done."), Says(calls=[("verdict", {"passed": True, "summary": "Yes."})]))
        cli.json("--model", "openai/test", "--base-url", f"{server.url}/v1", "run", "Reprice.")
    evidence = json.dumps(server.requests[3].body)

    price = cli("files", "--review", "--path", "*.json").stdout

    assert (root / "prices.json").stat().st_size > 21_000_000
    assert len(price.encode()) < 4000
    assert '"anvil","price":[-1234.56-]' in price
    assert '"anvil","price":{+1299.99+}' in price
    assert len(evidence) < 8000
    for part in ("[-1234.56-]", "{+1299.99+}", "+0,{+EUR+},0", "499,980 lines", "RATE = {+8+}"):
        assert part in evidence


def test_every_kind_of_change_is_named(cli, root):
    populate(root, {"crlf": "a\n", "ends": "a", "gone é": "bye\n", "mode": "x\n", "text": "a b\n"})
    change(
        cli,
        r"""printf '\0' > binary; printf 'a\r\n' > crlf; : > empty; echo >> ends; rm gone*
        ln -s text link; chmod +x mode; printf 'a b\351\033[2J\n' > text""",
    )

    done = cli("files", "--review")

    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        *("crlf: +1 -1", "1 -a", r"1 +a{+\r+}", ""),
        "empty: created",
        *("ends: +1 -1", "1 -a", "1 +a", "  now with a newline at the end of the file", ""),
        *("gone é: +0 -1, deleted", "1 -bye", ""),
        *("link: +1 -0, created, a symlink", "1 +text", ""),
        "mode: mode 100644 to 100755",
        *("text: +1 -1", "1 -a b", r"1 +a b{+\xe9\x1b[2J+}", ""),
        "binary: not shown, since it is a binary file",
    ]
    assert cli.json("files", "--review")["review"] == done.stdout.replace("\n\n", "\n")


def test_diff_reviews_two_files_and_keeps_its_exit_codes(cli, root):
    populate(root, {"old": "one\ntwo cats\n", "a new": "one\ntwo dogs\n", "a bin": "\0"})
    review = "a new: +1 -1\n1  one\n2 -two [-cats-]\n2 +two {+dogs+}\n"

    differs, same = cli("diff", "--review", "old", "a new"), cli("diff", "--review", "old", "old")

    assert (differs.returncode, differs.stdout, same.returncode, same.stdout) == (1, review, 0, "")
    document = cli.json("diff", "--review", "old", "a new", exit_code=1)
    assert document == {"same": False, "review": review}
    assert cli("diff", "--review", "old", "a bin").stdout == "a bin: binary, and differs\n"


@pytest.mark.parametrize("words", [("files", "--diff"), ("diff", "--numstat", "a", "b")])
def test_review_is_refused_beside_another_form(cli, words):
    done = cli(*words, "--review")

    assert (done.returncode, "give one" in done.stderr) == (2, True)


def test_a_terminal_gets_colour_in_place_of_the_marks(cli, root, monkeypatch):
    need("tmux")
    monkeypatch.delenv("NO_COLOR", raising=False)
    populate(root, {"old": "two cats here\n", "new": "two dogs here\n"})

    with Terminal(root, f"{shlex.quote(str(cli.path))} diff --review old new; cat") as terminal:
        terminal.wait_for(r"1 \+two dogs here")

        assert "\x1b[7mdogs" in terminal.screen("-e")


def test_many_files_fold_in_a_summary_and_are_all_listed_by_files(cli, root):
    populate(root, {"src/app.py": "a\n"})
    script = (
        "echo b >> src/app.py; mkdir -p out/x; for n in $(seq 210); do echo $n > out/x/$n; done"
    )
    folded = ["  C    out/x/      +210 -0 (210 files)", "  U    src/app.py  +1 -0"]

    assert change(cli, script).stderr.splitlines()[-2:] == folded
    assert len(cli("files").stdout.splitlines()) == 1 + 211
    review = cli("files", "--review").stdout
    assert review.count(": +1 -0") == 211
    assert review.endswith("for 11 files; choose some with --path GLOB.\n")
    assert "  D    out/x/      +0 -210 (210 files)\n" in cli("undo", "--dry-run").stdout
    assert len(cli.json("undo", "--dry-run")["files_touched"]) == 211
