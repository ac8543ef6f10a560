"""Which words of a command are values. No command here is ever run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stella.foundry.detect.shape import shape_of
from stella.shell.rules import rules_for


def test_quoting_and_spacing_do_not_change_a_shape():
    spellings = ["grep -n 'a$b' x", 'grep  "-n" "a\\$b" \\\n  \'x\';', "grep -n a\\$b x # note"]

    assert len({(each.id, each.arguments) for each in map(shape_of, spellings)}) == 1
    assert shape_of(spellings[0]).arguments == ("a$b", "x")


def test_programs_subcommands_flags_and_operators_tell_shapes_apart():
    commands = ["wc -l a", "wc -c a", "cat a", "cat < a", "git log a", "git show a"]
    commands += ["cat a | wc", "cat a && wc", "cat a 2>&1", "cat *.c", "cat '*.c' b", "A=1 cat a"]

    assert len({shape_of(each).id for each in commands}) == len(commands)


@pytest.mark.parametrize(
    ("command", "values"),
    [
        ("jq -r '.a.b[0]' x.json", (".a.b[0]", "x.json")),
        ("sed -n '10,20p' 'a b.txt'", ("10", "20", "a b.txt")),
        ("cd app && npm test 2>&1 | tail -20", ("app", "20")),
        ("grep -rnA3 --include='*.py' todo src > out", ("3", "*.py", "todo", "src", "out")),
        ("git -C repo log -n 5 -- a.c", ("repo", "5", "a.c")),
        ("python3 -m pytest -k slow tests", ("slow", "tests")),
        ("python3 report.py data.csv 7 publicly", ("data.csv", "7")),
        ("find src -name '*.c' -exec wc -l {} +", ("src", "*.c")),
        ('ls *.c ~/a {a,b} "$HOME" x', ()),
        ("cat -- -n", ()),
    ],
)
def test_values_are_found_by_their_role(command, values):
    assert shape_of(command).arguments == values


@pytest.mark.parametrize(
    "command",
    [
        "python3 -c CODE",
        "python3 CODE.py",
        "perl -lane CODE.x f.txt",
        "node --eval=CODE.x",
        "bash -lc CODE",
        "sh CODE.sh",
        "sed -n /CODE/p f",
        "sed -n -e 1p -e s/CODE// f",
        "sed --expr s/CODE// f",
        "sed -i '' s/CODE// f",
        "sed $FLAGS s/CODE// f",
        "sed -f CODE f",
        "awk -F, CODE f",
        "awk '{ system($0) }' CODE",
        "jq '.CODE | length' f",
        "jq --arg a b 'env.CODE' f",
        "git -c core.pager=CODE log",
        "git CODE",
        "eval CODE",
        "env cat CODE",
        "timeout 5 cat CODE",
        "ssh host CODE",
        "ls | xargs grep CODE",
        "find . -exec grep CODE {} +",
        "find CODE -exec {} ';'",
        "find CODE -exec sh {} ';'",
        "sort --compress CODE f",
        "rg --pre CODE x",
        "echo CODE | sh",
        "echo CODE | tr a b | python3",
        "echo CODE | xargs sort",
        "echo CODE | sed -f - f",
        "echo CODE | ./unknown",
        "echo CODE > f.sh; sh f.sh",
        "bash < CODE",
        "printf -v CODE x",
        "unknown -e CODE.x",
        "unknown python3 CODE.py",
        "PAGER=CODE git log",
        "npm run CODE",
        "make CODE",
        "deno run CODE.ts",
        "bash +x CODE.sh",
        "node --env-file .env CODE.js",
        "node -pe CODE.x",
        "ruby -E utf-8 CODE.rb",
        "php -B 1 -R CODE.x",
        "perl -i -I a/b CODE.pl",
        "sed -i.safe CODE f",
        "awk --assi x=1 CODE f",
        "jq -f -r CODE",
        "go vet -vettool CODE.x",
        "sort -o f.sh CODE && sh f.sh",
        "cat CODE &> f.sh; sh f.sh",
    ],
)
def test_code_is_never_a_value(command):
    assert not any("CODE" in value for value in shape_of(command).arguments)


@pytest.mark.parametrize(
    "command",
    [
        "cat <<EOF\n`id`\nEOF",
        "cat <<< x",
        "echo $((1 + 2))",
        "cat $(ls)",
        'cat "`ls`"',
        "cat ${x:-`id`}",
        "ls a\n\\rm b",
        "ca\\\nt a",
        "cat < a b",
        "sleep 1 &",
        "(ls a)",
        "for f in a; do ls; done",
        "$PROGRAM a",
        "ls a; sh -c $_",
        'ls "$STELLA_INPUT_PATH"',
        "API_TOKEN=abc ./tool a.txt",
        "ls 'a",
        "} seq 3",
        "%1 a",
        "cat a\\ \\\nb",
        "head -qn2> a",
        "ls | sort | wc -l\nA=1 tail b || ls 2> c | wc 2> d >> e",
        pytest.param("a|" * 4000, id="a long broken pipeline"),
        "time ls a",
        "cat a >1> b",
        "cat a >& '$(rm b)'",
        "cat a >& -b",
        "cat a <& b",
        "A=1\nls a",
        "ls a\x7f",
        "ls a # \0",
        pytest.param("ls " + "!)" * 4000, id="slow to recover from"),
        pytest.param("ls " + "a" * 9000, id="too long"),
        "ls a &&",
        "",
    ],
)
def test_forms_that_could_be_misread_have_no_shape(command):
    assert shape_of(command) is None


@pytest.mark.parametrize(
    "command",
    [
        "rm a",
        "/bin/rm a",
        "cat a && git push",
        "git -C x reset --hard",
        "git stash drop",
        "pip3 install a",
        "python3 -m pip install a",
        "npm run deploy",
        "make install",
        "kill 1",
        "sudo ls",
        "ls; curl a | wc",
        "cat < /dev/tcp/a/1",
        "find . -delete",
        "find . -exec rm {} +",
        "ls | xargs -n 1 rm",
        "timeout 5 env A=1 git push",
        "sh -c 'rm a'",
        "python3 -c 'import os; os.remove(1)'",
        "./publish.sh a.txt",
    ],
)
def test_a_shape_is_as_risky_as_its_worst_command(command):
    assert shape_of(command).risk


@pytest.mark.parametrize(
    "command", ["grep rm a", "git log -c", "cat install.md", "ls | xargs wc", "sed s/a/the/ e.txt"]
)
def test_a_word_that_is_only_data_is_no_risk(command):
    assert shape_of(command).risk is None


WORDS = "find sed git python3 xargs sh grep jq -m -e -c -exec -- - {} + ; | && > < 2>&1 ' \" \\ $"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS.split(), " ", " ", " ", " ", "\n", "é", "1", "#", "="])))
def test_no_text_crashes_the_parser(pieces):
    for glue in ("", " "):
        if shape := shape_of(glue.join(pieces)):
            assert shape_of(shape.spliced([None] * len(shape.placeholders), str)).id == shape.id


def test_braces_are_found_in_a_word_of_any_length():
    word = "{a," * 2600

    assert shape_of(f"ls {word}").arguments == (word,)
    assert shape_of(f"ls {word}}}").arguments == ()


@pytest.mark.parametrize(
    "command", ["uv run " * 1100 + "ls", "python" + " -u" * 2600 + " a.py"], ids=["run", "switch"]
)
def test_a_chain_too_long_to_follow_has_no_shape_and_no_rule(command):
    assert (shape_of(command), rules_for(command)) == (None, None)


def test_a_printf_that_assigns_is_found_after_any_number_of_percent_signs():
    assert shape_of(f"printf {'%' * 8001} a").risk is None
    assert shape_of(f"printf {'%' * 8001}n a").risk
