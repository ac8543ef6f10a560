"""Replay conversations through the foundry, and count the later commands that its tools serve.

    python benchmarks/replay_corpus.py CORPUS [--part development] [--min-reuse-ratio 1] [--tools]

CORPUS is a folder of *.jsonl files whose records have `session`, `command` and perhaps `exit_code`.
None of it is executed: the only program that sees it is `bash -n`, which reads it and runs nothing.

Each conversation has an empty store. Its commands go through the detector and the author in order,
as if each one ended a turn. No witness is run, so every draft that needs no person counts as built.
A tool serves a later command if its schema accepts values that make it run exactly that command.

In order of name, the conversations go to `development` and `held-out` by turns. Look only at the
first while you change the shapes.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from stella.config.settings import FoundrySettings, Settings
from stella.core.errors import ToolError
from stella.core.text import one_line
from stella.foundry.build.author import AuthorError, author, name_for
from stella.foundry.context import FoundryContext
from stella.foundry.detect import assign_shapes, qualifying_shapes
from stella.foundry.detect.gaps import Gap, load_gap
from stella.foundry.detect.shape import shape_of
from stella.foundry.detect.widening import widened
from stella.store import runs
from stella.store.bash_calls import BashCall, add_bash_call, save_draft, unread_calls
from stella.tools import InputCheck
from stella.tools.builtin import BUILTIN_NAMES
from stella.tools.custom.manifest import parse_manifest

PARTS = ("development", "held-out")


@dataclass
class BuiltTool:
    """A draft, and what came after it."""

    gap: Gap
    name: str
    check: InputCheck | None = None
    # Later commands of its shape, and those of them that it would have run.
    later: int = 0
    served: int = 0

    def build(self, gap):
        """Author a version for this gap, and say whether it would be turned on."""
        with suppress(AuthorError):
            manifest = parse_manifest(author(gap, self.name).manifest, Path(f"{self.name}.toml"))
            if not gap.shape.risk:
                self.gap, self.check = gap, InputCheck(manifest.spec)
                return True
        return False

    def serves(self, shape):
        values = {}
        for name, fixed, value in zip(
            self.gap.names, self.gap.shape.arguments, shape.arguments, strict=True
        ):
            if value != (values.setdefault(name, value) if name else fixed):
                return False
        with suppress(ToolError):
            self.check.checked({x.name: x.typed(values[x.name]) for x in self.gap.parameters})
            return True
        return False


def conversations_in(corpus):
    found = defaultdict(list)
    for path in sorted(corpus.glob("*.jsonl")):
        for record in map(json.loads, filter(str.strip, path.read_text().split("\n"))):
            found[record["session"]].append((record["command"], not record.get("exit_code")))
    return sorted(found.items())


def replay(commands, settings, widens):
    """The tools that one conversation would have been given."""
    tools = {}
    with (
        tempfile.TemporaryDirectory() as root,
        closing(FoundryContext(Path(root).resolve(), settings)) as foundry,
    ):
        store = foundry.store
        run = runs.start_run(store, runs.start_session(store), "run", "replay", None)
        for command, ok in commands:
            if (shape := shape_of(command)) and (tool := tools.get(shape.id)):
                tool.later += 1
                if tool.serves(shape):
                    tool.served += 1
                    continue
                later = [BashCall(command, ok, 0.0, shape.arguments)]
                wider = widened(tool.gap, later, foundry.root, settings.foundry.max_examples)
                if wider and widens:
                    tool.build(wider)
            add_bash_call(store, run, command, ok, 0.0)
            shapes = assign_shapes(store, unread_calls(store, run))
            for shape_id, window in qualifying_shapes(foundry, shapes, run):
                gap = load_gap(foundry, shape_id, window)
                tool = BuiltTool(gap, name_for(gap.shape, BUILTIN_NAMES))
                save_draft(store, gap.id, tool.name)
                if tool.build(gap):
                    tools[gap.id] = tool
    return [*tools.values()]


def report(part, conversations, settings, options):
    counts = Counter(conversations=len(conversations))
    print(f"{part}:")
    for session, commands in conversations:
        tools = replay(commands, settings, not options.no_widening)
        counts["commands"] += len(commands)
        counts["tools built"] += len(tools)
        counts["tools that served none"] += sum(not tool.served for tool in tools)
        counts["later commands of a tool's shape"] += sum(tool.later for tool in tools)
        counts["served"] += sum(tool.served for tool in tools)
        for tool in tools if options.tools else ():
            signature = one_line(tool.gap.signature, 140)
            print(f"  {session}: {tool.served} of {tool.later}: {signature}")
    print(*(f"  {count:7,} {what}" for what, count in counts.items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--part", choices=PARTS, help="replay only this half")
    parser.add_argument("--min-reuse-ratio", type=float, default=FoundrySettings().min_reuse_ratio)
    parser.add_argument("--tools", action="store_true", help="print each tool and its count")
    parser.add_argument("--no-widening", action="store_true", help="keep each first version")
    options = parser.parse_args()
    if not (conversations := conversations_in(options.corpus)):
        parser.error(f"{options.corpus} has no *.jsonl file with a command in it")
    settings = Settings(foundry=FoundrySettings(min_reuse_ratio=options.min_reuse_ratio))
    for first, part in enumerate(PARTS):
        if options.part in (None, part):
            report(part, conversations[first :: len(PARTS)], settings, options)


if __name__ == "__main__":
    sys.exit(main())
