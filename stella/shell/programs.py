"""What Stella knows of common programs: the roles of their arguments, and their risks.

A word becomes a parameter only where this table gives it a role. The roles are those of `ROLES`,
and four more: `-` is fixed, `code` is source code or a file of it and so fixed too, `sed` is code
unless it only picks lines by number, and `any` is a number or a plain file name.
"""

import re
from functools import cache
from typing import Literal, NamedTuple


class ParameterType(NamedTuple):
    """The values that a parameter accepts."""

    json_type: str
    # Means the same to Python, to JSON Schema and to bash, which all enforce it.
    pattern: str
    description: str

    def accepts(self, value: str) -> bool:
        # Python's `$` alone would let a final newline through.
        return bool(re.match(re.sub(r"\$$", r"\\Z", self.pattern), value))


MAX_INTEGER = 10**15 - 1

TEXT = ParameterType("string", "^[^-]", "text that is not empty and does not start with -")
# `tail +5` is an option, `pytest @file` reads options, and `find ! ...` is an expression.
PATH = ParameterType(
    "string", "^[^-+@!(]", "a path that starts with none of -+@!( (put ./ before it)"
)
# No leading zero, which some programs read as octal.
INTEGER = ParameterType("integer", "^(0|[1-9][0-9]{0,14})$", "a whole number")
# awk takes `name=value` for an assignment, and perl runs a file's name that ends in `|`.
PLAIN_PATH = ParameterType(
    "string", "^[A-Za-z0-9_./][A-Za-z0-9_./@+, -]*$", "a path of letters, digits and ._/@+,-"
)
# For a program that is not in the table: a word that cannot be a subcommand or a line of code.
FILE_NAME = ParameterType(
    "string",
    "^([A-Za-z0-9_][A-Za-z0-9_-]*)?[./][A-Za-z0-9_./@+-]*$",
    "a path of letters, digits and ._/@+- that has a dot or a slash",
)
JQ_PATH = ParameterType(
    "string",
    r"^\.([A-Za-z_][A-Za-z0-9_]*)?(\[[0-9]*\])*(\.[A-Za-z_][A-Za-z0-9_]*(\[[0-9]*\])*)*$",
    "a plain jq path, such as .a.b or .items[0].name",
)


class Role(NamedTuple):
    """What an argument means to its program. A parameter takes its name and type from this."""

    name: str
    type: ParameterType
    description: str
    minimum: int = 0


ROLES = {
    "path": Role("path", PATH, "The file or folder"),
    "plain": Role("path", PLAIN_PATH, "The file"),
    "file": Role("path", FILE_NAME, "The file or folder"),
    "folder": Role("directory", PATH, "The folder"),
    "output": Role("output_path", PATH, "The file to write"),
    "target": Role("destination", PATH, "Where it goes"),
    "pattern": Role("pattern", TEXT, "The pattern to look for"),
    "glob": Role("glob", TEXT, "A pattern for file names"),
    "text": Role("text", TEXT, "The text"),
    "value": Role("value", TEXT, "The value"),
    "name": Role("name", TEXT, "The name"),
    "message": Role("message", TEXT, "The message"),
    "revision": Role("revision", TEXT, "A revision or a path"),
    "url": Role("url", TEXT, "The address"),
    "fields": Role("fields", TEXT, "Which fields"),
    "delimiter": Role("delimiter", TEXT, "What separates fields"),
    "jq": Role("field", JQ_PATH, "A plain jq path, such as .a.b"),
    "number": Role("number", INTEGER, "The number"),
    "count": Role("count", INTEGER, "How many"),
    "lines": Role("lines", INTEGER, "How many lines"),
    "bytes": Role("bytes", INTEGER, "How many bytes"),
    "depth": Role("depth", INTEGER, "How many levels deep"),
    "after": Role("lines_after", INTEGER, "Lines to show after each match"),
    "before": Role("lines_before", INTEGER, "Lines to show before each match"),
    "context": Role("context_lines", INTEGER, "Lines to show on each side"),
    "days": Role("days", INTEGER, "An age in days"),
    "minutes": Role("minutes", INTEGER, "An age in minutes"),
    "size": Role("size", INTEGER, "The size, in the command's unit"),
    "width": Role("width", INTEGER, "How many columns wide"),
    "user": Role("owner", TEXT, "A user or a group"),
    "pid": Role("pid", INTEGER, "The process id"),
    "line": Role("line", INTEGER, "The line's number, from 1", 1),
    "start": Role("start_line", INTEGER, "The first line, from 1", 1),
    "end": Role("end_line", INTEGER, "The last line"),
}

# The risks, each worded to follow the name of a command.
DELETES = "deletes or discards"
PUBLISHES = "publishes"
INSTALLS = "installs"
SIGNALS = "signals a process"
NETWORK = "needs the network"
SYSTEM = "changes the system"
OPAQUE = "runs code that cannot be judged"
MAYBE_HARMFUL = "may delete, publish, install or need the network"


# Every turn with a `bash` call loads this, and a dataclass takes several times as long to define.
class Program(NamedTuple):
    """How a program, or one of its subcommands, treats its arguments."""

    # The role of each operand, in order. The last one repeats.
    operands: str = "-"
    # Each option that takes values, with their roles: `-n|--lines:lines --arg:-,value`.
    # `-N` stands for a bare number, as in `tail -5`. With no role, as in `-i:`, the option takes
    # the rest of its own word and never the next.
    options: str = ""
    # Options that give what would have been the first operand.
    operand_options: str = ""
    # "data" takes its words and its input as data, "code" runs code that may do anything with
    # them, and "command" runs its words as a command.
    runs: Literal["data", "code", "command"] = "data"
    # Exit codes other than 0 that report a result, such as no match or a failed test.
    ok_codes: tuple[int, ...] = ()
    # Whether it prints nothing when it exits with 0.
    is_quiet: bool = False
    # Why a person must review it first. It applies if the pattern `risky_when` finds a match.
    risk: str | None = None
    risky_when: str = ""
    # A pattern for the arguments with which it may run its data, or its input, as code.
    evaluates: str | None = None

    @property
    def roles(self) -> dict[str, list[str]]:
        return _roles_by_flag(self.options)


@cache
def _roles_by_flag(options: str) -> dict[str, list[str]]:
    pairs = (option.rsplit(":", 1) for option in options.split())
    return {flag: roles.split(",") for flags, roles in pairs for flag in flags.split("|")}


_RISKY_VERBS = (
    r"(?i)(?<![a-z])(delete|del|remove|rm|prune|purge|(dist)?clean|destroy|drop|wipe|reset|publish"
    r"|deploy|release|push|upload|(un)?install|upgrade|kill|stop|restart|download|fetch|pull|sync"
    r"|unlink|rmtree|rmdir|rmsync|unlinksync|system|popen|subprocess|child_process|socket|urllib"
    r"|requests|https?|ftp|ssh)(?![a-z])"
)
# Code that reads its program from the input, or hands a string to an interpreter.
_EVALUATES = r"\b(eval|exec\w*|system|popen|subprocess|spawn\w*|qx)\b|`|(^| )(-|/dev/\S+)( |$)"
_FROM_INPUT = r"(^| )(-\w*f|--f\S+)[ =]?(-|/dev/\S+|/proc/\S+)( |$)"
_SED_RUNS = r"(^|[\s;{}/|#$0-9])[gpiImM0-9]*e[gpiImM]*($|[\s;}])"
_FD_RUNS = r"(^| )(-\w*[xX]|--exec)"
_GIT_RUNS = r"(^| )(-c|--config-env|--exec-path)"
_GIT_GREP_RUNS = r"(^| )(-\w*O|--op)"
_AWK_RUNS = r'\bsystem\b|(?<!\|)\|(&|\s*(getline|"))|\bprintf?\b[^;}]*\|'

UNKNOWN = Program("any", runs="code", risk=MAYBE_HARMFUL, risky_when=_RISKY_VERBS)
_INTERPRETER = UNKNOWN._replace(operands="code any", evaluates=_EVALUATES)
_RUNNER = UNKNOWN._replace(operands="-", ok_codes=(1,))
_CHECKER = Program("any", runs="code", ok_codes=(1,))
_SEARCH = (
    "-e|--regexp:pattern -f|--file:path -A|--after-context:after -B|--before-context:before "
    "-C|--context:context -m|--max-count:count"
)
_GIT_LOG = (
    "-N|-n|--max-count|--skip:count -U|--unified:context -S|-G|--grep:pattern --author:name "
    "--since|--until|--after|--before:value --output|--format|--pretty|-O|-L|--date:-"
)

# Programs that only read, but for an `output` and the cases that `writes.py` knows, such as sed -i.
# fmt: off
_READERS = {
    "cat tac rev wc ls file df realpath readlink dirname md5sum sha1sum sha256sum sha512sum cksum "
    "zcat expand comm nm size readelf objdump pwd": Program("path", "--time-style:-"),
    "basename": Program("path text", "-s:text"),
    "stat": Program("path", "-c|-f|--format|--printf:-"),
    "du": Program("path", "-d|--max-depth:depth --exclude:glob -B|-t:-"),
    "shasum": Program("path", "-a:-"),
    "nl": Program("path", "-s:delimiter -w:width -v:start -b|-n|-i:-"),
    "paste": Program("path", "-d:delimiter"),
    "join": Program("path", "-t:delimiter -1|-2|-j|-a|-v|-o|-e:-"),
    "column": Program("path", "-s|-o:delimiter -c:width"),
    "fold base64": Program("path", "-w:width"),
    "strings": Program("path", "-n:count -t|-e:-"),
    "od xxd hexdump": Program("path", "-l|-n:bytes -s|-j:number -A|-t|-e|-g:-"),
    "uniq": Program("path output", "-f|-s|-w:count"),
    "head": Program("path", "-N|-n|--lines:lines -c|--bytes:bytes"),
    "tail": Program("path", "-N|-n|--lines:lines -c|--bytes:bytes -s|--pid:-"),
    "cut": Program("path", "-d|--delimiter:delimiter -f|-c|-b|--fields|--characters:fields"),
    "sort": Program("path", "-k|--key:fields -t:delimiter -o|--output:output -S|-T:- "
                    "--compress-program:code", risk=OPAQUE, risky_when=r"--co"),
    "tree": Program("folder", "-L:depth -I|-P:glob -o:output"),
    "diff cmp": Program("path", "-U|-C:context -x|--exclude:glob -I:pattern", ok_codes=(1,),
                        is_quiet=True),
    "grep egrep fgrep": Program("pattern path", f"{_SEARCH} -N:context -d|-D:- "
                                "--include|--exclude|--exclude-dir:glob", "-e -f --regexp --file",
                                ok_codes=(1,)),
    "rg": Program("pattern path", f"{_SEARCH} -g|--glob|--iglob:glob -t|-T|--type|--type-not:name "
                  "-d|--max-depth:depth -r|--replace:text -j|-M|-E|--sort|--color|--type-add:- "
                  "--pre|--hostname-bin:code", "-e -f --regexp --file --files", ok_codes=(1,),
                  risk=OPAQUE, risky_when=r"--pre\b", evaluates=r"--pre\b"),
    "find": Program("folder -", "-name|-iname|-path|-ipath|-wholename:glob -regex|-iregex:pattern "
                    "-maxdepth|-mindepth:depth -mtime|-atime|-ctime:days -size:size -newer:path "
                    "-mmin|-amin|-cmin:minutes -user|-group:user "
                    "-type|-perm|-printf|-regextype:-", risk=DELETES, risky_when=r"(^| )-delete\b"),
    "fd fdfind": Program("pattern folder", "-e|--extension:name -d|--max-depth:depth -t|--type:- "
                         "-E|--exclude:glob", risk=OPAQUE, risky_when=_FD_RUNS, evaluates=_FD_RUNS),
    "jq": Program("jq path", "--arg|--argjson:-,value --slurpfile|--rawfile:-,path --indent:number "
                  "-f|--from-file|-L|--library-path:code", "-f --from-file", evaluates=_FROM_INPUT),
    "sed gsed": Program("sed path", "-e|--expression:sed -f|--file:code -l|--line-length:- -i:",
                        "-e -f --expression --file", evaluates=f"{_SED_RUNS}|{_FROM_INPUT}"),
    "awk gawk mawk nawk": Program("code plain", "-F|-v|-W|--assign|--field-separator:- "
                                  "-d|-D|-L|-o|-p: "
                                  "-f|-e|-E|-i|-l|--file|--source|--exec|--include|--load:code",
                                  "-f -e -E --file --source --exec",
                                  evaluates=f"{_AWK_RUNS}|{_FROM_INPUT}"),
    "echo": Program("text"),
    "printf": Program("- text", evaluates=r"(^| )-v|%[^ %a-zA-Z]*[hlLjzt]*n"),
    "seq sleep": Program("number", "-f|-s:-"),
    "which type": Program("name", ok_codes=(1,)),
    "pgrep": Program("pattern", ok_codes=(1,)),
    "test": Program("-", "-e|-f|-d|-s|-r|-w|-x|-L:path", ok_codes=(1,)),
    "true false : tr date ps uname id whoami nproc free hostname": Program(),
    "cd": Program("folder"),
    "source .": _INTERPRETER._replace(operands="code -"),
}
# `git/log` is a subcommand, and `git/*` stands for all that are not listed.
_TABLE = {
    **_READERS,
    # Programs that write, which the ledger records.
    "mkdir": Program("folder", "-m|--mode:-"),
    "touch tee": Program("output", "-d|-t|-r:-"),
    "cp ln": Program("path target", "-t|-S:-"),
    "chmod": Program("- path"),
    "chown chgrp": Program("user path", risk=SYSTEM),
    "mv": Program("path target", "-t|-S:-", risk=DELETES),
    "rm rmdir unlink shred truncate trash gzip gunzip bzip2 bunzip2 xz unxz":
        Program("path", "-s|-n|-S:-", risk=DELETES),
    # Tests, builds and checks.
    "pytest py.test": Program("path", "-k:pattern -m|-p|-c|-o|-W|-n|-r|--tb|--basetemp:- "
                              "--maxfail:count", runs="code", ok_codes=(1, 5)),
    "mypy pyright flake8 black shellcheck eslint prettier jest vitest mocha py_compile": _CHECKER,
    "unittest": _CHECKER._replace(ok_codes=(1, 5)),
    "tsc": _CHECKER._replace(ok_codes=(1, 2)),
    # One bit for each kind of message. The lowest is for a fatal one.
    "pylint": _CHECKER._replace(ok_codes=tuple(range(2, 32, 2))),
    "json.tool": Program("path", "--indent:number"),
    "ruff": _CHECKER, "ruff/*": _CHECKER, "ruff/clean": Program(risk=DELETES),
    "just ninja tox nox mvn gradle gradlew": _RUNNER,
    "make gmake": _RUNNER._replace(ok_codes=(2,)),
    "ctest": _RUNNER._replace(ok_codes=(8,)),
    "npm pnpm yarn pip pipx uv poetry conda gem bundle cargo go apt apt-get dnf yum apk brew":
        Program(),
    "npm/* pnpm/* yarn/* pip/* pipx/* uv/* poetry/* conda/* gem/* "
    "bundle/* cargo/* go/* apt/* apt-get/* dnf/* yum/* apk/* brew/*":
        Program("name", risk=MAYBE_HARMFUL, runs="command"),
    "pip/install npm/install npm/i pnpm/add yarn/add cargo/install "
    "apt/install apt-get/install brew/install gem/install": Program("name", risk=INSTALLS),
    "npm/publish cargo/publish yarn/publish pnpm/publish": Program("name", risk=PUBLISHES),
    "npm/run pnpm/run yarn/run": _RUNNER._replace(operands="- any"),
    "npm/test pnpm/test yarn/test": _RUNNER._replace(operands="any"),
    "go/test go/vet": _RUNNER._replace(operands="any", options="-vettool|--vettool:code"),
    "cargo/test": _RUNNER._replace(operands="name", options="-p|--package:name --config|-Z:-",
                                   ok_codes=(101,)),
    "cargo/build cargo/check cargo/clippy": UNKNOWN._replace(ok_codes=(101,)),
    "cargo/fmt go/build": UNKNOWN._replace(ok_codes=(1,)),
    "pip/show pip/list pip/freeze npm/ls": Program("name", "--python:-"),
    "uv/run poetry/run bundle/exec": Program(runs="command"),
    # git
    "git": Program("-", "-C:folder -c|--config-env|--exec-path:code --git-dir|--work-tree:-",
                   risk=OPAQUE, risky_when=_GIT_RUNS, evaluates=_GIT_RUNS),
    "git/*": Program(risk=MAYBE_HARMFUL),
    "git/diff": Program("revision", _GIT_LOG, ok_codes=(1,)),
    "git/log git/show git/shortlog git/rev-parse git/rev-list git/merge-base "
    "git/describe git/ls-tree git/cat-file": Program("revision", _GIT_LOG),
    "git/status git/ls-files git/add": Program("path"),
    "git/blame": Program("path", "-L:value"),
    "git/grep": Program("pattern path", _SEARCH, "-e -f", ok_codes=(1,), risk=OPAQUE,
                        risky_when=_GIT_GREP_RUNS, evaluates=_GIT_GREP_RUNS),
    "git/commit": Program("path", "-m|--message:message -F|-C|-c:-", risk=DELETES,
                          risky_when=r"--am"),
    "git/push": Program("name", "--exec|--receive-pack:code", risk=PUBLISHES),
    "git/fetch git/pull git/clone": Program("name", "-u|-c|--config|--upload-pack:code",
                                            risk=NETWORK),
    "git/reset git/clean git/checkout git/restore git/rm git/switch":
        Program("revision", risk=DELETES),
    # Interpreters.
    "python pypy": _INTERPRETER._replace(options="-c|-m:code -W|-X:-", operand_options="-c -m"),
    "node deno bun tsx ts-node": _INTERPRETER._replace(
        options="-e|-p|-pe|--eval|--print:code -r|-C|--require|--import|--loader:-",
        operand_options="-e -p -pe --eval --print"),
    "perl": _INTERPRETER._replace(options="-e|-E:code -I:- -M|-m|-F|-i|-d|-x:",
                                  operand_options="-e -E"),
    "ruby": _INTERPRETER._replace(options="-e|-r:code -C|-E|-I:- -F|-i|-W|-x:",
                                  operand_options="-e"),
    "php": _INTERPRETER._replace(options="-r|-f|-B|-R|-F|-E:code -c|-d|-z|-t|-S:-",
                                 operand_options="-r -f"),
    "lua": _INTERPRETER._replace(options="-e|-l:code"),
    "Rscript": _INTERPRETER._replace(options="-e:code", operand_options="-e"),
    "sh bash dash zsh ksh fish": _INTERPRETER._replace(
        options="-c:code -o|-O:-", evaluates=rf"(^| )-\w*[cs]|{_EVALUATES}"),
    # Programs that run their words.
    "env timeout time nice nohup xargs command builtin stdbuf setsid ionice taskset flock":
        Program(runs="command"),
    "eval exec trap alias set unset shopt read let exit return hash enable mapfile readarray "
    "getopts coproc pushd popd watch parallel at batch crontab script tmux screen expect gdb "
    "strace ed ex vi vim nvim emacs less more man bc dc sqlite3 duckdb yq m4 osascript":
        Program(risk=OPAQUE, runs="command"),
    "sudo su doas chroot unshare nsenter dd mount umount systemctl service reboot shutdown":
        Program(risk=SYSTEM, runs="command"),
    "npx bunx uvx pnpx": Program(risk=INSTALLS, runs="command"),
    "ssh scp sftp rsync nc ncat socat telnet ftp psql mysql redis-cli mongosh docker podman "
    "kubectl helm terraform aws gcloud az gh twine": Program(risk=NETWORK, runs="command"),
    "curl": Program("url", "-o|--output:output -d|--data:value -H|-X|-w|-u|-K|--config|--header:-",
                    risk=NETWORK),
    "wget ping dig host nslookup http": Program("url", "-O:output -c:count -e|--execute:code",
                                                risk=NETWORK),
    "kill": Program("pid", "-s|-n:-", risk=SIGNALS),
    "pkill killall": Program("pattern", risk=SIGNALS),
    "tar zip unzip": UNKNOWN._replace(options="-I|-F|-TT|--to-command|--use-compress-program:code"),
}
# fmt: on

PROGRAMS = {name: program for names, program in _TABLE.items() for name in names.split()}
READERS = frozenset(name for names in _READERS for name in names.split())


def program_name(word: str) -> str:
    """`/usr/bin/python3.12` is `python`."""
    name = word.rpartition("/")[2]
    return re.sub(r"^(python|pypy|pip|perl|ruby|php|lua)[0-9.]+$", r"\1", name)
