"""Reading what a run changed, through the installed command: `--path`, `--review` and summaries."""

from trees import populate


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
