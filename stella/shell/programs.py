"""The rules about shell programs, as one table.

A word becomes a parameter only where this table gives it a role. The roles are those of `ROLES`,
and four more: `-` is fixed, `code` is a program's text and so fixed too, `sed` is code
unless it only picks lines by number, and `any` is a number or a plain file name.
"""

import re
from functools import cache
from typing import Literal, NamedTuple

DELETES = "deletes or discards"
PUBLISHES = "publishes"
INSTALLS = "installs"
SIGNALS = "signals a process"
NETWORK = "needs the network"
SYSTEM = "changes the system"
OPAQUE = "runs code that cannot be judged"
UNSURE = "may delete, publish, install or need the network"


# Every turn with a `bash` call loads this, and a dataclass takes several times as long to define.
class Program(NamedTuple):
    # The role of each operand in turn. The last one repeats.
    operands: str = "-"
    # Each option that takes values, with their roles: `-n|--lines:lines --arg:-,value`.
    # `-N` stands for a bare number, as in `tail -5`. With no role, as in `-i:`, the option takes
    # the rest of its own word and never the next.
    options: str = ""
    # Options that give what would have been the first operand.
    supplies: str = ""
    # "data" takes its words and its input as data, "script" runs code that may do anything with
    # them, and "command" runs its words as a command.
    runs: Literal["data", "script", "command"] = "data"
    # The exit codes that are an answer, such as no match or a failed test.
    answers: tuple[int, ...] = ()
    # Whether it prints nothing when it exits with 0.
    is_quiet: bool = False
    # Why a person must look first, if it is so for all arguments or for those that `when` finds.
    risk: str | None = None
    when: str = ""
    # Arguments with which it may run its data, or its input, as code.
    evaluates: str | None = None

    @property
    def roles(self) -> dict[str, list[str]]:
        return _roles_by_flag(self.options)


@cache
def _roles_by_flag(options: str) -> dict[str, list[str]]:
    pairs = (option.rsplit(":", 1) for option in options.split())
    return {flag: roles.split(",") for flags, roles in pairs for flag in flags.split("|")}


_VERBS = (
    r"(?i)(?<![a-z])(delete|del|remove|rm|prune|purge|(dist)?clean|destroy|drop|wipe|reset|publish"
    r"|deploy|release|push|upload|(un)?install|upgrade|kill|stop|restart|download|fetch|pull|sync"
    r"|unlink|rmtree|rmdir|rmsync|unlinksync|system|popen|subprocess|child_process|socket|urllib"
    r"|requests|https?|ftp|ssh)(?![a-z])"
)
# Code that reads its program from the input, or hands a string to an interpreter.
_EVALUATES = r"\b(eval|exec\w*|system|popen|subprocess|spawn\w*|qx)\b|`|(^| )(-|/dev/\S+)( |$)"
_FROM_INPUT = r"(^| )(-\w*f|--f\S+)[ =]?(-|/dev/\S+|/proc/\S+)( |$)"
_SED_RUNS = r"(^|[\s;{}/|#$0-9])[gpiImM0-9]*e[gpiImM]*($|[\s;}])"
_AWK_RUNS = r'\bsystem\b|(?<!\|)\|(&|\s*(getline|"))|\bprintf?\b[^;}]*\|'

UNKNOWN = Program("any", runs="script", risk=UNSURE, when=_VERBS)
_INTERPRETER = UNKNOWN._replace(operands="code any", evaluates=_EVALUATES)
_RUNNER = UNKNOWN._replace(operands="-", answers=(1,))
_CHECKER = Program("any", runs="script", answers=(1,))
_SEARCH = (
    "-e|--regexp:pattern -f|--file:path -A|--after-context:after -B|--before-context:before "
    "-C|--context:context -m|--max-count:count"
)
_GIT_SHOWS = (
    "-N|-n|--max-count|--skip:count -U|--unified:context -S|-G|--grep:pattern --author:name "
    "--since|--until|--after|--before:value --output|--format|--pretty|-O|-L|--date:-"
)
_ALL_FIXED = Program(risk=OPAQUE, runs="command")

# `git/log` is a subcommand, and `git/*` stands for all that are not listed.
# fmt: off
_TABLE = {
    # Programs that read.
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
                            "--compress-program:code", risk=OPAQUE, when=r"--co"),
    "tree": Program("folder", "-L:depth -I|-P:glob -o:output"),
    "diff cmp": Program("path", "-U|-C:context -x|--exclude:glob -I:pattern", answers=(1,),
                        is_quiet=True),
    "grep egrep fgrep": Program("pattern path", f"{_SEARCH} -N:context -d|-D:- "
                                "--include|--exclude|--exclude-dir:glob", "-e -f --regexp --file",
                                answers=(1,)),
    "rg": Program("pattern path", f"{_SEARCH} -g|--glob|--iglob:glob -t|-T|--type|--type-not:name "
                  "-d|--max-depth:depth -r|--replace:text -j|-M|-E|--sort|--color|--type-add:- "
                  "--pre|--hostname-bin:code", "-e -f --regexp --file --files", answers=(1,),
                  risk=OPAQUE, when=r"--pre\b", evaluates=r"--pre\b"),
    "find": Program("folder -", "-name|-iname|-path|-ipath|-wholename:glob -regex|-iregex:pattern "
                    "-maxdepth|-mindepth:depth -mtime|-atime|-ctime:days -size:size -newer:path "
                    "-mmin|-amin|-cmin:minutes -user|-group:user "
                    "-type|-perm|-printf|-regextype:-",
                    risk=DELETES, when=r"(^| )-delete\b"),
    "fd fdfind": Program("pattern folder", "-e|--extension:name -d|--max-depth:depth -t|--type:- "
                         "-E|--exclude:glob", risk=OPAQUE, when=r"(^| )(-\w*[xX]|--exec)",
                         evaluates=r"(^| )(-\w*[xX]|--exec)"),
    "jq": Program("jq path", "--arg|--argjson:-,value --slurpfile|--rawfile:-,path --indent:number "
                  "-f|--from-file|-L|--library-path:code", "-f --from-file", evaluates=_FROM_INPUT),
    "sed gsed": Program("sed path", "-e|--expression:sed -f|--file:code -l|--line-length:- -i:",
                        "-e -f --expression --file",
                        evaluates=f"{_SED_RUNS}|{_FROM_INPUT}"),
    "awk gawk mawk nawk": Program("code plain", "-F|-v|-W|--assign|--field-separator:- "
                                  "-d|-D|-L|-o|-p: "
                                  "-f|-e|-E|-i|-l|--file|--source|--exec|--include|--load:code",
                                  "-f -e -E --file --source --exec",
                                  evaluates=f"{_AWK_RUNS}|{_FROM_INPUT}"),
    "echo": Program("text"),
    "printf": Program("- text", evaluates=r"(^| )-v|%[^ %a-zA-Z]*[hlLjzt]*n"),
    "seq sleep": Program("number", "-f|-s:-"),
    "which type": Program("name", answers=(1,)),
    "pgrep": Program("pattern", answers=(1,)),
    "test": Program("-", "-e|-f|-d|-s|-r|-w|-x|-L:path", answers=(1,)),
    "true false : tr date ps uname id whoami nproc free hostname": Program(),
    "cd": Program("folder"),
    "source .": _INTERPRETER._replace(operands="code -"),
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
                              "--maxfail:count", runs="script", answers=(1, 5)),
    "mypy pyright flake8 black shellcheck eslint prettier jest vitest mocha py_compile": _CHECKER,
    "unittest": _CHECKER._replace(answers=(1, 5)),
    "tsc": _CHECKER._replace(answers=(1, 2)),
    # One bit for each kind of message. The lowest is for a fatal one.
    "pylint": _CHECKER._replace(answers=tuple(range(2, 32, 2))),
    "json.tool": Program("path", "--indent:number"),
    "ruff": _CHECKER, "ruff/*": _CHECKER, "ruff/clean": Program(risk=DELETES),
    "just ninja tox nox mvn gradle gradlew": _RUNNER,
    "make gmake": _RUNNER._replace(answers=(2,)),
    "ctest": _RUNNER._replace(answers=(8,)),
    "npm pnpm yarn pip pipx uv poetry conda gem bundle cargo go apt apt-get dnf yum apk brew":
        Program(),
    "npm/* pnpm/* yarn/* pip/* pipx/* uv/* poetry/* conda/* gem/* "
    "bundle/* cargo/* go/* apt/* apt-get/* dnf/* yum/* apk/* brew/*":
        Program("name", risk=UNSURE, runs="command"),
    "pip/install npm/install npm/i pnpm/add yarn/add cargo/install "
    "apt/install apt-get/install brew/install gem/install": Program("name", risk=INSTALLS),
    "npm/publish cargo/publish yarn/publish pnpm/publish": Program("name", risk=PUBLISHES),
    "npm/run pnpm/run yarn/run": _RUNNER._replace(operands="- any"),
    "npm/test pnpm/test yarn/test": _RUNNER._replace(operands="any"),
    "go/test go/vet": _RUNNER._replace(operands="any", options="-vettool|--vettool:code"),
    "cargo/test": _RUNNER._replace(operands="name", options="-p|--package:name --config|-Z:-",
                          answers=(101,)),
    "cargo/build cargo/check cargo/clippy": UNKNOWN._replace(answers=(101,)),
    "cargo/fmt go/build": UNKNOWN._replace(answers=(1,)),
    "pip/show pip/list pip/freeze npm/ls": Program("name", "--python:-"),
    "uv/run poetry/run bundle/exec": Program(runs="command"),
    # git
    "git": Program("-", "-C:folder -c|--config-env|--exec-path:code --git-dir|--work-tree:-",
                   risk=OPAQUE, when=r"(^| )(-c|--config-env|--exec-path)",
                   evaluates=r"(^| )(-c|--config-env|--exec-path)"),
    "git/*": Program(risk=UNSURE),
    "git/diff": Program("revision", _GIT_SHOWS, answers=(1,)),
    "git/log git/show git/shortlog git/rev-parse git/rev-list git/merge-base "
    "git/describe git/ls-tree git/cat-file": Program("revision", _GIT_SHOWS),
    "git/status git/ls-files git/add": Program("path"),
    "git/blame": Program("path", "-L:value"),
    "git/grep": Program("pattern path", _SEARCH, "-e -f", answers=(1,), risk=OPAQUE,
                        when=r"(^| )(-\w*O|--op)", evaluates=r"(^| )(-\w*O|--op)"),
    "git/commit": Program("path", "-m|--message:message -F|-C|-c:-", risk=DELETES, when=r"--am"),
    "git/push": Program("name", "--exec|--receive-pack:code", risk=PUBLISHES),
    "git/fetch git/pull git/clone": Program("name", "-u|-c|--config|--upload-pack:code",
                                                risk=NETWORK),
    "git/reset git/clean git/checkout git/restore git/rm git/switch":
        Program("revision", risk=DELETES),
    # Interpreters.
    "python pypy": _INTERPRETER._replace(options="-c|-m:code -W|-X:-", supplies="-c -m"),
    "node deno bun tsx ts-node": _INTERPRETER._replace(
        options="-e|-p|-pe|--eval|--print:code -r|-C|--require|--import|--loader:-",
        supplies="-e -p -pe --eval --print"),
    "perl": _INTERPRETER._replace(options="-e|-E:code -I:- -M|-m|-F|-i|-d|-x:", supplies="-e -E"),
    "ruby": _INTERPRETER._replace(options="-e|-r:code -C|-E|-I:- -F|-i|-W|-x:", supplies="-e"),
    "php": _INTERPRETER._replace(options="-r|-f|-B|-R|-F|-E:code -c|-d|-z|-t|-S:-",
                                 supplies="-r -f"),
    "lua": _INTERPRETER._replace(options="-e|-l:code"),
    "Rscript": _INTERPRETER._replace(options="-e:code", supplies="-e"),
    "sh bash dash zsh ksh fish": _INTERPRETER._replace(
        options="-c:code -o|-O:-", evaluates=rf"(^| )-\w*[cs]|{_EVALUATES}"),
    # Programs that run their words.
    "env timeout time nice nohup xargs command builtin stdbuf setsid ionice taskset flock":
        Program(runs="command"),
    "eval exec trap alias set unset shopt read let exit return hash enable mapfile readarray "
    "getopts coproc pushd popd watch parallel at batch crontab script tmux screen expect gdb "
    "strace ed ex vi vim nvim emacs less more man bc dc sqlite3 duckdb yq m4 osascript": _ALL_FIXED,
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


def program_name(word: str) -> str:
    """`/usr/bin/python3.12` is `python`."""
    name = word.rpartition("/")[2]
    return re.sub(r"^(python|pypy|pip|perl|ruby|php|lua)[0-9.]+$", r"\1", name)
