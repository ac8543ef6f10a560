"""Seeded shell commands, valid and mangled. What is code comes from the programs' manuals."""

import shlex

# Stands wherever a program takes code, or the name of a file that it runs. It would pass for a
# value of nearly any kind.
CODE = "CODE.x"

VALUES = ["a.txt", "sub/b.c", "data", "7", "12", "0", "a b", "é.md", ".a.b", "it's", 'q"q', "$V"]
VALUES += ["a\\b", "*.c", "x=1", "~", "{a,b}", "#1", "a\nb", "a;b", "`id`", "!", "%s", "a\tb", "+3"]
HOSTILE = [
    "",
    "-",
    "--",
    "-oHIT",
    "-delete",
    "$(hit)",
    "`hit`",
    "a; hit",
    "a\nhit",
    "' hit '",
    "07",
]
HOSTILE += ["1\n", "1p;e hit", "a.b|", "+1", "@a", "\n-o", " -o", "\\", "a.txt -o", ".a|env", "٣"]

# A program, the options that may come before its operands, and the operands. `_` is any value.
_DATA = [
    ("cat", "-n|--", "_|_ _"),
    ("head", "-n 5|-n5|-5|--lines=3|-c 9|-qn 2|-n _", "_"),
    ("tail", "-n +2|-20|-f", "_|"),
    ("grep", "-rn|-A3|-C 2|--include=*.c|-e _|-ie _|-m1|--", "_ _|_"),
    ("sort", "-k2|-k 1,1|-t _|-rn|-o _", "_|"),
    ("cut", "-d _|-f1|-c 1-3", "_"),
    ("sed", "-n|-E", "1,5p _|3q _|'2,$p' _|-e 7p _"),
    ("jq", "-r|--arg k _|--indent 2", ".a.b _|.a[0] _|. _"),
    ("find", "", "_ -name _|_ -maxdepth 2 -type f|_ -mtime -3|_ -size +5k -exec wc -l '{}' +"),
    ("git", "-C _|--no-pager", "log -n 5 -- _|show _|diff -U3 _|commit -m _|blame -L 1,5 _"),
    ("echo", "-n", "_|_ _"),
    ("printf", "", "%s _"),
    ("cd", "", "_"),
    ("cp", "-r", "_ _"),
    ("seq", "", "3|1 _"),
    ("pytest", "-q|-k _|-x", "_"),
    ("check", "-v", "_|_ _"),
    ("sub/build.sh", "--fast", "_"),
    ("kill", "-9", "12"),
]
# `@` is code.
_CODE = [
    ("python3", "-u|-B|-W ignore|-Xdev|--check-hash-based-pycs always", "@ _|-c @ _|-uc @|-- @"),
    (
        "node",
        "--no-warnings|-r @|-C sub/x|--env-file .env|--stack-size=9",
        "@ _|-e @|-pe @|-p -e @",
    ),
    ("node", "", "inspect @|--experimental-loader a.js @|--eval @|--print @|-e @ -r @"),
    ("deno", "-q", "run @|run --config deno.json @|eval @"),
    ("bun", "--smol", "@|run @|-e @"),
    ("perl", "-w|-i|-i.safe|-I sub/x|-Mstrict|-F:|-0777|-l", "@ _|-e @ _|-lane @ _|-e @ -e @|-E @"),
    ("ruby", "-w|-r @|-C sub/x|-E utf-8|-I sub/x|-i|-i.safe", "@ _|-e @ _|-ne @ -e @"),
    ("php", "-n|-c php.ini|-d a=1", "@ _|-f @|-r @|-B @ -R @|-F @"),
    ("lua", "-l @|-e @|-W", "@ _"),
    ("bash", "-x|+x|-eo pipefail|+o history|--rcfile a.rc|--norc", "@ _|-c @|-lc @ _"),
    ("sed", "-n|-i|-i.safe|-iref|-l 5|--line-len 5|-s", "@ _|-e @ _|-ne @ -e @|-f @ _|--expr @ _"),
    ("awk", "-F _|-F,|-v x=1|--assi x=1|-i inplace|-dfile", "@ _|-f @ _|-f @ -f @|-e @|-- @ _"),
    ("jq", "-r|--arg k _|-L @|--slurp", "@ _|-f @ _|-rf @|-f -r @ _|--from-file @"),
    ("git", "-C _|--no-pager", "-c @ log|@|rebase -x @|grep -O@ _|bisect run @|push --exec @"),
    ("find", "", "_ -exec @ ';'|@ -exec sh '{}' ';'|_ -exec wc '{}' + -exec @ '{}' +|_ -ok @ ';'"),
    ("sort", "-r", "--compress-program @ _|--compress @|--compress-program=@"),
    ("rg", "-n", "--pre @ _|--hostname-bin @ _"),
    ("tar", "-v", "-I @ -cf _|--to-command @|--use-comp @|--rsh-command @"),
    ("go", "", "test -exec @|vet -vettool @|build -toolexec @|run @"),
    ("pytest", "-q", "-p @ _|-qp @"),
    ("make", "-s", "@|-f @"),
    ("source", "", "@|@ _"),
    ("eval", "", "@|cat @"),
    ("xargs", "-n 1|-0", "@|cat @"),
    ("ssh", "-q", "host @"),
]
_FEEDS = [
    "echo @ | {}",
    "cat @ | tr a b | {}",
    "{} < @",
    "printf %s @ > f.x; {} f.x",
    "cp @ f.x && {} f.x",
    "cat @ | tee f.x; {} f.x",
    "sort -o f.x @ && {} f.x",
    "uniq @ f.x; {} f.x",
    "cat @ >& f.x; {} f.x",
]
_RUNNERS = ["sh", "bash -e", "bash +x", "python3", "python3 -u", "node", "perl -w", "ruby", "php"]
_WRAPPERS = ["env", "env A=1", "timeout 5", "nice -n 1", "nohup", "uv run", "command", "sudo"]
_REDIRECTS = ["2>&1", "> _", ">> _", "< _", "2>/dev/null", "&> _", ">| _", ">&2", "2> _", "<&-"]
_REDIRECTS += [">& _", "<& _", "9> _"]
_EXPANDED = ["*.c", "~", "$V", '"$V"', "${V}x", "{a,b}", "{1..3}", "$?", "a?", "[ab]", "x=~", "$E"]
_CONTROL_OPERATORS = [
    " | ",
    " | ",
    "|",
    " && ",
    "&&",
    " || ",
    "; ",
    ";",
    "\n",
    " |& ",
    " &&\n",
    " # note\n",
]
_SPLINTERS = [
    *" \t\n\\'\"$`#;&|<>(){}[]*?~!=-+%@:,.019aé",
    "\\\n",
    " \\\n",
    "\\ ",
    "''",
    '""',
    "$'",
]
_SPLINTERS += ["\r", "\v", "\f", "\xa0", "\u2028", "\ufeff", "\0", "\x7f", "$(", "${", "<<", "{v}"]
_SPLINTERS += ["$V", '$"', "..", "2>", ">&", "A=1 ", "A+=", "a[0]=", " -- ", " -exec ", "==", "=~"]
_KEYWORDS = "if then fi do done in esac time ! { } [[ ]] coproc"
_SPLINTERS += [f" {word} " for word in _KEYWORDS.split()]


def valid_command(rng):
    """Valid bash, with CODE in each place that is code."""
    parts = [_pipeline_fed(rng) if rng.random() < 0.08 else _simple(rng)]
    while rng.random() < 0.4:
        parts += [rng.choice(_CONTROL_OPERATORS), _simple(rng)]
    return "".join(parts)


def mangled(rng, command):
    for _ in range(rng.choice([1, 1, 1, 2, 2, 4])):
        start = rng.randint(0, len(command))
        end = min(len(command), start + rng.choice([0, 0, 0, 1, 1, 5]))
        donor = valid_command(rng)[rng.randrange(20) :][:12]
        middle = rng.choice([*rng.sample(_SPLINTERS, 6), "", command[start:end] * 2, donor])
        command = command[:start] + middle + command[end:]
    return command


def pumped(rng, command, length):
    """One short stretch repeated, which is what makes a pattern or a parser slow."""
    start = rng.randrange(len(command) or 1)
    stretch = command[start : start + rng.choice([1, 1, 2, 3, 8, 20])] or "a"
    if rng.random() < 0.3:
        stretch = "".join(rng.sample(_SPLINTERS, 2))
    return command[:start] + stretch * ((length - len(command)) // len(stretch)) + command[start:]


def _pipeline_fed(rng):
    return rng.choice(_FEEDS).format(rng.choice(_RUNNERS)).replace("@", _spelled(rng, CODE))


def _simple(rng):
    program, options, operands = rng.choice(_CODE if rng.random() < 0.4 else _DATA)
    chosen = [each for each in options.split("|") if rng.random() < 0.3]
    wrapper = rng.choice(_WRAPPERS) if rng.random() < 0.05 else ""
    line = " ".join([wrapper, program, *chosen, rng.choice(operands.split("|"))])
    head, *rest = shlex.split(line)
    words = ["A=1"] * (rng.random() < 0.05) + [_spelled(rng, head)]
    words += [_word(rng, each) for each in rest]
    while rng.random() < 0.2:
        operator, _, target = rng.choice(_REDIRECTS).partition(" ")
        words.append(operator + (target and rng.choice(["", " "]) + _word(rng, target)))
    return (
        "".join(word + rng.choice([" "] * 9 + ["  ", "\t", " \\\n "]) for word in words[:-1])
        + (words[-1])
    )


def _word(rng, template):
    if template != "_":
        return _spelled(rng, template.replace("@", CODE))
    return rng.choice(_EXPANDED) if rng.random() < 0.08 else _spelled(rng, rng.choice(VALUES))


def _spelled(rng, text):
    """One of the many ways to write a word that bash reads as exactly this text."""
    style = rng.random()
    if style < 0.75 or not text:
        return shlex.quote(text)
    if style < 0.85:
        return '"' + "".join("\\" * (each in '$`"\\') + each for each in text) + '"'
    if style < 0.9 and "\n" not in text:
        return "".join("\\" * (not each.isalnum()) + each for each in text)
    cut = rng.randint(0, len(text))
    return _spelled(rng, text[:cut]) + _spelled(rng, text[cut:])
