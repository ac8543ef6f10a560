import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees import populate, snapshot

from stella.shell.writes import stashes_ignored_files, written_paths


@pytest.mark.parametrize(
    "script",
    [
        "sed -i.bak s/1/2/ f; rm f.bak",
        'x=1; sed -Ei.bak -e "s/$x/2/" f d/f; rm f.bak d/f.bak',
        "cat secret >> f 2> 'a b' && echo >| d/f; echo &> g",
        "> f",
        "cat > f <<'E'\nrm secret\nE\ncat <<E > d/f && rm g\n$(touch new)\nE",
        "cat <<E | tee -a f > /dev/null g\ntext\nE",
        "cp secret f; cp secret d; mv g d/",
        "dd if=secret of=f; sort -o g secret; uniq secret new",
        "cd d && echo x > f && cd .. && rm g",
        "(cd d; rm f) > g; echo $(cd d; touch new) > f",
        "cd d > g; cat f > new | cat; cd - && rm f",
        "pushd d; { cd ..; cat secret; } > f; popd; rm g",
        "for x in 1; do if grep -q 1 secret; then ! false > f; fi; done > g",
        "env A=1 nice -n 5 rm -- f; command cat secret; echo 1 | xargs -I {} cp secret g",
        "bash -ec 'cd d; cat ../secret > f'; eval 'rm g'; rm f",
        "ln -s ../secret d/new; chmod +x f",
        ". ./secret 2>&1 || rm f",
        "cat > f <<E\n" + "| a | b |\n" * 400 + "E\nfalse || cat secret | tee g",
    ],
    ids=lambda script: script[:40],
)
def test_what_a_script_really_writes_is_found_and_what_it_only_reads_is_not(root, script):
    populate(root, {name: f"1 {name}\n" for name in ("f", "g", "d/f", "secret")})
    before = snapshot(root)
    subprocess.run(["bash", "-c", script], cwd=root, check=True, capture_output=True)
    changed = {root / path for path, _ in before.items() ^ snapshot(root).items()}

    named = [root / path for path in written_paths(script)]
    found = {path.parent.resolve() / path.name for path in named}

    assert changed
    assert changed <= found
    assert {x for x in found - changed if x.is_file()} == set()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat .env | grep -f a b; sed -n 1p c; awk '{print}' d < e; ls >&2 2>/dev/null", []),
        ("source .env; git diff a; git add -f b; sudo -u me head c; find d -exec cat {} +", []),
        ("rm $x *.log ~/a {b,c} \"$(pwd)/d\" '' > $out", []),
        ("python fix.py data/x.csv", ["fix.py", "data/x.csv"]),
        ("python -c 'print(1)' a; perl -pi -e 's/a/b/' c", ["a", "c"]),
        ("tool -v --output=a -ob OUT=c -- -d", ["a", "b", "OUT=c", "c", "-d"]),
        ("./test a; scripts/cat b; /bin/cat c; $EDITOR d", ["a", "b", "d"]),
        ("npm run build a; cargo build b; uv run fix.py c", ["a", "b", "fix.py", "c"]),
        ("timeout 5 ./fix test a", ["5", "./fix", "test", "a"]),
        ("git -C sub checkout -- a; git diff --output=b c", ["sub/a", "b"]),
        ("find a b -name '*.o' -delete; find c -exec sed -i p {} \\; -fprint d", [*"abdc"]),
        ("cp -t d a; cp b $x; mv c $x; ln -s /e/f", ["d", "d/a", "c", ".", "./f"]),
        ("gawk -i inplace '{print}' a; xxd -r b c; curl -o d http://e", ["inplace", *"acd"]),
        ('cd /a; rm b /c; cd "$x"; rm d', ["/a/b", "/c", "d"]),
        ("rm a; if then ((", ["a"]),
        ("rm caf\udce9 é", ["caf\udce9", "é"]),
    ],
)
def test_paths_are_literal_and_as_written(script, expected):
    assert written_paths(script) == expected


WORDS = "cd cp -t find -exec git -C stash sudo sh -c eval sed -i a - -- ! { } do for if"
MARKS = "' \" ` $( ( ) ; && | > >& < << <<< \\ \n \0 \ud800 \udc80"


@given(st.lists(st.sampled_from(f"{WORDS} {MARKS}".split(" "))).map(" ".join))
def test_any_text_gives_usable_paths(script):
    stashes_ignored_files(script)

    assert all(path and "\0" not in path for path in written_paths(script))


@pytest.mark.parametrize(
    "piece", ["$(", "a|", "sudo ", "cd a;rm b;", "eval 'rm a';", "find -exec ", "a>b&&"]
)
def test_a_huge_script_is_read_in_part(piece):
    paths = written_paths("rm first\n" + piece * 100_000)

    assert paths[0] == "first"
    assert len(paths) <= 1000


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-a", True),
        ("push --all -m wip", True),
        ("-qam wip", True),
        ("save -a a message", True),
        ("-a -- .", True),
        ("-a -- ':!build'", True),
        ("-a -- . ':!.stella'", False),
        ("-a -- src", False),
        ("-u", False),
        ("-m -a", False),
        ("-madd", False),
        ("list --all", False),
    ],
)
def test_a_stash_that_takes_the_store_along_is_recognised(arguments, expected):
    assert stashes_ignored_files(f"make && git -c a=b stash {arguments}; make") == expected
    assert not stashes_ignored_files(f"echo git stash {arguments}")
