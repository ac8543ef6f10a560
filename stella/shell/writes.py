"""Guess which paths a script may write, from its text alone.

The guess only chooses what else to watch, so it guards nothing, and need not be as strict as
`syntax.parse`: it reads loops, here-documents and scripts with errors. A word that is no path does
no harm. A file that is only read, such as `.env` in `cat .env`, would be copied for nothing.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile
from typing import TYPE_CHECKING

from stella.shell.arguments import FIND_EXEC, argument_roles
from stella.shell.programs import PROGRAMS, READERS, UNKNOWN, program_name
from stella.shell.syntax import MAX_PIPE_CHARACTERS, Word, syntax_tree, word_at

if TYPE_CHECKING:
    from tree_sitter import Node

# What is past a limit is left out.
_MAX_SCRIPT_BYTES = 128 << 10
_MAX_COMMANDS = _MAX_PATHS = 1000
_MAX_NESTED_SCRIPTS = 8
_MAX_WRAPPERS = 8
_PATH_MAX = 4096

_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
# fmt: off
_WRAPPERS = (
    "env", "timeout", "time", "nice", "nohup", "xargs", "command", "builtin", "exec", "stdbuf",
    "setsid", "ionice", "sudo", "doas", "watch", "busybox",
)
_READERS = READERS | {
    "[", "less", "more", "man", "bat", "pushd", "popd", "set", "read", "exit", "return", "kill",
    "printenv", "shellcheck", "zgrep",
}
# These change nothing outside `.git`.
_GIT_READERS = (
    "add", "blame", "branch", "cat-file", "check-ignore", "commit", "describe", "diff", "fetch",
    "grep", "log", "ls-files", "ls-tree", "merge-base", "push", "remote", "rev-list", "rev-parse",
    "shortlog", "show", "status", "tag",
)
# fmt: on
# The options with which a reader may write its operands.
_WRITES_WITH = {
    **dict.fromkeys(("sed", "gsed"), r"-[a-zA-Z]*[iI].*|--i.*"),
    **dict.fromkeys(("awk", "gawk"), r"(-i|--include=)?inplace"),
    **dict.fromkeys(("fd", "fdfind"), r"-\w*[xX]|--exec.*"),
}
_WRITERS = ("touch", "mkdir", "tee", "cp", "mv", "ln", "install", "rm", "rmdir", "dd")
_NOT_PATHS = ("sed", "pattern", "glob", "message", "url", "user")


class _Shell:
    """A shell or a subshell, and the folder that its commands have reached."""

    def __init__(self, parent: "_Shell | None" = None) -> None:
        self.folder: str = parent.folder if parent else ""
        self._previous = ""
        self._pushed: list[str] = []

    def follow(self, name: str, words: list[Word]) -> None:
        """After a `cd` to a folder that is not literal, paths are taken as they are written."""
        if name == "popd":
            self.folder = self._pushed.pop() if self._pushed else self.folder
        elif name in ("cd", "pushd"):
            self._pushed += [self.folder] * (name == "pushd")
            target = next((x.text for x in words if x.text not in ("-L", "-P", "--")), None)
            folder = self._previous if target == "-" else target and self.path_to(target)
            self._previous, self.folder = self.folder, (folder or "")[:_PATH_MAX]

    def path_to(self, path: str) -> str:
        return os.path.join(self.folder, path)


def written_paths(script: str) -> list[str]:
    """The literal operands and redirect targets that the script's commands may write.

    Each is as it is written, after the folder of any literal `cd` before it. It may be absolute,
    a folder such as `.`, missing, or a word that is no path at all.
    """
    found: dict[str, None] = {}
    for shell, words, targets in _commands(script):
        for path in (*targets, *_written_by(words)):
            is_plausible = path not in ("", "-") and "\n" not in path and "\0" not in path
            path = shell.path_to(path)
            if is_plausible and len(path) < _PATH_MAX and not path.startswith("/dev/"):
                found[path] = None
    return list(islice(found, _MAX_PATHS))


def explicit_writes(script: str, home: str) -> Iterator[str]:
    """Those of its paths that are no guess: redirect targets, and operands of `touch` and the like.

    `~` and `$HOME` at the start of a word stand for `home`.
    """
    if re.fullmatch(r"[\w/.-]+", home):
        script = re.sub(r"""(?<![^\s>"'=])(~|\$HOME|\$\{HOME\})(?=/)""", home, script)
    for shell, words, targets in _commands(script):
        name = _name(words)
        operands = _written_by(words) if name in _WRITERS else []
        # A folder that exists is where a copy goes, and no work for `mkdir -p`.
        operands = [x for x in operands if name != "mkdir" or not os.path.isdir(shell.path_to(x))]
        paths = (shell.path_to(path) for path in (*targets, *operands) if path)
        yield from (path for path in paths if not path.startswith("/dev/"))


def stashes_ignored_files(script: str) -> bool:
    """Whether it runs `git stash --all` on the whole tree, which takes Stella's store along."""
    if "stash" not in script:
        return False
    for _, words, _ in _commands(script):
        if _name(words) == "git":
            _, subcommand, rest = _git_subcommand(words[1:])
            if subcommand == "stash" and _stashes_everything([x.text_or_raw for x in rest]):
                return True
    return False


def _stashes_everything(arguments: list[str]) -> bool:
    verb = arguments.pop(0) if arguments[:1] in (["push"], ["save"]) else "push"
    has_all, pathspecs, remaining = False, [], iter(arguments)
    for text in remaining:
        has_all |= bool(re.match(r"-[kpqSu]*a|--all?$", text))
        if re.fullmatch(r"-[akpqSu]*m|--message", text):
            next(remaining, None)
        elif not text.startswith("-") and verb == "push":
            pathspecs.append(text)
    if any(re.match(r":/?[!^]|:\(.*exclude", x) and ".stella" in x for x in pathspecs):
        return False
    included = [x for x in pathspecs if not re.match(r":/?[!^]|:\(.*exclude", x)]
    return has_all and (not included or not {".", "./", ":/", "*"}.isdisjoint(included))


def _commands(script: str) -> Iterator[tuple[_Shell, list[Word], list[str]]]:
    """Each command's shell, its words less any wrapper, and the targets of its redirects."""
    scripts_left = _MAX_NESTED_SCRIPTS

    def within(text: str, outer: _Shell) -> Iterator[tuple[_Shell, list[Word], list[str]]]:
        nonlocal scripts_left
        for shell, words, targets in _simple_commands(_source(text), outer):
            words = _unwrapped(words)
            inner = _inner_script(words) if scripts_left else None
            yield shell, [] if inner else words, targets
            if inner:
                scripts_left -= 1
                yield from within(inner, _Shell(shell))
            shell.follow(_name(words), words[1:])

    return islice(within(script, _Shell()), _MAX_COMMANDS)


def _source(script: str) -> bytes:
    try:
        source = script[:_MAX_SCRIPT_BYTES].encode(errors="surrogateescape")
    except UnicodeEncodeError:
        source = script[:_MAX_SCRIPT_BYTES].encode(errors="replace")
    # That many are usually a table in a here-document, and `;` parts commands just as well.
    *parts, rest = source[:_MAX_SCRIPT_BYTES].split(b"|", MAX_PIPE_CHARACTERS)
    return b"|".join([*parts, re.sub(rb"\|[|&]?", b";", rest) if b"|" in rest else rest])


def _simple_commands(source: bytes, top: _Shell) -> Iterator[tuple[_Shell, list[Word], list[str]]]:
    """In the order of the text. A redirect of a compound command comes first, with no words."""
    # Each node comes with the redirects that tree-sitter hangs on a statement around it.
    stack: list[tuple[Node, _Shell, tuple[Node, ...]]] = [(syntax_tree(source), top, ())]
    while stack:
        node, shell, redirects = stack.pop()
        children = node.named_children
        if node.type in ("command", "redirected_statement"):
            redirects = (*(x for x in children if x.type.endswith("_redirect")), *redirects)
        body = node.child_by_field_name("body") if node.type == "redirected_statement" else None
        # To bash, those after a list or a pipeline belong to its last command.
        if node.type in ("list", "pipeline", "negated_command") and children:
            body = children[-1]
        if body is None and (redirects or node.type == "command"):
            yield shell, *_words_and_targets(node, redirects, source)
        shell = _Shell(shell) if node.type in _SUBSHELLS else shell
        stack += [(x, shell, redirects if x == body else ()) for x in reversed(children)]


def _words_and_targets(
    node: "Node", redirects: "tuple[Node, ...]", source: bytes
) -> tuple[list[Word], list[str]]:
    words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    targets = []
    for outer in redirects:
        # The rest of a line that opens a here-document is inside that redirect.
        for redirect in (outer, *outer.children_by_field_name("redirect")):
            # A word after a redirect's target is the command's, though tree-sitter has it here.
            destinations = redirect.children_by_field_name("destination")
            words += [*destinations[1:], *redirect.children_by_field_name("argument")]
            operator = next((x.type for x in redirect.children if not x.is_named), "")
            if destinations and ">" in operator:
                text = word_at(destinations[0], source).text or ""
                targets += [] if operator == ">&" and text.rstrip("-").isdigit() else [text]
    return [word_at(word, source) for word in words if node.type == "command"], targets


def _name(words: list[Word]) -> str:
    """A project's own ./test is not the system's, so it has no name."""
    text = (words[0].text or "") if words else ""
    return program_name(text) if "/" not in text or "bin/" in text else ""


def _unwrapped(words: list[Word]) -> list[Word]:
    """The known program that `sudo`, `timeout` or the like runs, with its arguments."""
    for _ in range(_MAX_WRAPPERS):
        if _name(words) not in _WRAPPERS:
            break
        for position, (previous, word) in enumerate(pairwise(words), 1):
            if (name := _name([word])) in PROGRAMS or name in _READERS:
                words = words[position:]
                break
            # Neither an option, a duration, a variable nor an option's value: an unknown program.
            if not (re.match(r"[-\d]|\w+=", word.raw) or previous.raw.startswith("-")):
                return words
    return words


def _inner_script(words: list[Word]) -> str | None:
    """The literal script of `sh -c`, if it is given no arguments, or of `eval`."""
    if _name(words) == "eval" and len(words) == 2:
        return words[1].text
    has_script = len(words) > 2 and re.fullmatch(r"-[a-z]*c[a-z]*", words[-2].raw)
    return words[-1].text if has_script and _name(words) in _SHELLS else None


def _written_by(words: list[Word]) -> list[str]:
    name, rest = _name(words), words[1:]
    if name == "git":
        folder, subcommand, rest = _git_subcommand(rest)
        paths = _output_option(rest) if subcommand in _GIT_READERS else _operands("git/*", rest)
        return [os.path.join(folder, path) for path in paths]
    if name == "find":
        return _written_by_find(rest)
    if name == "dd":
        return [x.text[3:] for x in rest if x.text and x.text.startswith("of=")]
    if name in ("cp", "mv", "ln", "install"):
        return _written_by_copy(name, rest)
    if name == "xxd":
        return _operands(name, rest)[1:][-1:]
    if f"{name}/*" in PROGRAMS:
        return _operands(name, _after_subcommand(name, rest))
    in_place = _WRITES_WITH.get(name)
    if name in _READERS and not (in_place and any(re.fullmatch(in_place, x.raw) for x in rest)):
        roles = argument_roles(PROGRAMS.get(name, UNKNOWN), rest)
        return [x.text[len(prefix) :] for x, prefix, role in roles if x.text and role == "output"]
    return _operands(name, rest)


def _operands(name: str, words: list[Word]) -> list[str]:
    """Every literal operand and option's value, but for those that are known to be no path."""
    not_paths = {
        word
        for word, _, role in argument_roles(PROGRAMS.get(name, UNKNOWN), words)
        if role in _NOT_PATHS or (role == "code" and not re.fullmatch(r"[\w./-]+", word.raw))
    }
    paths, has_options = [], True
    for text in (x.text for x in words if x.text and x not in not_paths):
        if has_options and text == "--":
            has_options = False
        elif has_options and text.startswith("-"):
            paths += re.findall(r"^(?:-[-\w]+=|-o)(.+)", text)
        else:
            paths += [text, *re.findall(r"^\w+=(.+)", text)]
    return paths


def _after_subcommand(name: str, words: list[Word]) -> list[Word]:
    """The `build` of `cargo build` and `npm run build` is not the folder of that name."""
    first = words[0].raw if words else "-"
    runs_script = first == "run" and name in ("npm", "pnpm", "yarn")
    return words[2:] if runs_script else words[1:] if first.isalpha() else words


def _output_option(words: list[Word]) -> list[str]:
    attached = [x.text.partition("=")[2] for x in words if x.text and x.raw[:9] == "--output="]
    return attached + [x.text for flag, x in pairwise(words) if x.text and flag.raw == "--output"]


def _git_subcommand(words: list[Word]) -> tuple[str, str | None, list[Word]]:
    """The folder that `-C` names, the subcommand, and the words after it."""
    folder, remaining = "", iter(words)
    for word in remaining:
        if not word.raw.startswith("-"):
            return folder, word.text, list(remaining)
        value = next(remaining, None) if word.raw in PROGRAMS["git"].roles else None
        if word.raw == "-C" and value and value.text:
            folder = os.path.join(folder, value.text)[:_PATH_MAX]
    return folder, None, []


def _written_by_find(words: list[Word]) -> list[str]:
    """What it finds is not known, so the folders that it starts from stand for that."""
    words = words[1:] if words and words[0].raw in ("-H", "-L", "-P") else words
    starts = [x.text for x in takewhile(lambda x: x.text_or_raw[:1] not in "-(!", words) if x.text]
    paths = [x.text for flag, x in pairwise(words) if x.text and re.match("-f(print|ls)", flag.raw)]
    remaining = iter(words)
    for word in remaining:
        if word.text == "-delete":
            paths.append("{}")
        elif word.text in FIND_EXEC:
            action = _unwrapped(list(takewhile(lambda x: x.text not in (";", "+"), remaining)))
            paths += _written_by(action) if _name(action) != "find" else []
    return [path for path in paths if "{}" not in path] + starts * ("{}" in paths)


def _written_by_copy(name: str, words: list[Word]) -> list[str]:
    """The target, each source's name below it in case it is a folder, and the sources of `mv`."""
    operands: list[str | None] = []
    folders: list[str | None] = []
    has_options, remaining = True, iter(words)
    for word in remaining:
        text = word.text_or_raw
        if not (has_options and text.startswith("-")):
            operands.append(word.text)
        elif option := re.fullmatch(r"(?:-[a-zA-Z]*?t|--target-directory=?)(.*)", text):
            folders.append(word.text and (option[1] or next(remaining, word).text))
        has_options &= text != "--"
    if name == "ln" and len(operands) == 1:
        folders.append(".")
    target = (folders or operands or [None]).pop()
    sources = [path for path in operands if path]
    names = [os.path.basename(path.rstrip("/")) for path in sources]
    written = [target, *(os.path.join(target, each) for each in names)] if target else []
    return [*sources, *written] if name == "mv" else written
