"""Another agent, as its hooks see it. The events have the keys that the real clients send."""

import json
import subprocess
from contextlib import chdir, contextmanager
from itertools import count

from stella.frontends.hooks.agents import AGENTS
from stella.frontends.hooks.handler import HookHandler
from stella.frontends.hooks.options import HookOptions

NAMES = {
    "prompt": ("UserPromptSubmit", "BeforeAgent"),
    "before": ("PreToolUse", "BeforeTool"),
    "after": ("PostToolUse", "AfterTool"),
    "stop": ("Stop", "AfterAgent"),
    "exit": ("SessionEnd", "SessionEnd"),
}


class HookedAgent:
    """Sends each event to a new handler in this process, with the `WarmCache` if it has one."""

    def __init__(self, name, root, *, session="one", warm=None, executable="stella", **flags):
        self.name, self.root, self.cwd, self.session, self.warm = name, root, root, session, warm
        self.options = HookOptions(str(executable), flags)
        self._ids = count()

    def deliver(self, event):
        with chdir(self.cwd):
            reply = HookHandler(AGENTS[self.name], self.options, self.warm).handle(
                json.dumps(event)
            )
        if self.warm:
            self.warm.drop_if_in_doubt()
        return reply.stdout

    def send(self, what, **keys):
        name = NAMES[what][self.name == "gemini"] if what in NAMES else what
        common = {"session_id": self.session, "transcript_path": None, "cwd": str(self.cwd)}
        return self.deliver({**common, "hook_event_name": name, **keys})

    def prompt(self, text):
        return self.send("prompt", prompt=text)

    def tool(self, name, **given):
        call = {"tool_name": name, "tool_input": given}
        return call if self.name == "gemini" else {**call, "tool_use_id": f"c{next(self._ids)}"}

    def shell_call(self, script):
        return self.tool("run_shell_command" if self.name == "gemini" else "Bash", command=script)

    def write_call(self, path):
        exists = (self.cwd / path).exists()
        if self.name == "codex":
            header = f"*** {'Update' if exists else 'Add'} File: {path}"
            return self.tool("apply_patch", command=f"*** Begin Patch\n{header}\n*** End Patch\n")
        if self.name == "gemini":
            return self.tool("replace" if exists else "write_file", file_path=str(path))
        return self.tool("Edit" if exists else "Write", file_path=str(self.cwd / path))

    @contextmanager
    def calling(self, call):
        reply = self.send("before", **call)
        assert reply == {}, reply
        yield
        self.last_reply = self.send("after", **call, tool_response={})

    def write(self, path, text):
        with self.calling(self.write_call(path)):
            (self.cwd / path).parent.mkdir(parents=True, exist_ok=True)
            (self.cwd / path).write_text(text)

    def shell(self, script):
        with self.calling(self.shell_call(script)):
            subprocess.run(["bash", "-c", script], cwd=self.cwd, check=True)

    def replacement(self, script):
        specific = self.send("before", **self.shell_call(script))["hookSpecificOutput"]
        return specific["tool_input" if self.name == "gemini" else "updatedInput"]["command"]

    def confined(self, script):
        argv = ["bash", "-c", self.replacement(script)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(argv, cwd=self.cwd, check=False, **options)

    def refusal(self, call):
        """Why the call is refused, or None."""
        reply = self.send("before", **call)
        if self.name == "gemini":
            return reply["reason"] if reply.get("decision") == "deny" else None
        keys = reply.get("hookSpecificOutput", {})
        is_refused = keys.get("permissionDecision") == "deny"
        return keys["permissionDecisionReason"] if is_refused else None


class InstalledAgent(HookedAgent):
    """Runs the command lines that are in the project's settings, as the real one does."""

    def run_hook(self, name, text):
        hooks = json.loads(AGENTS[self.name].hooks_file(self.root).read_text())["hooks"]
        argv = ["bash", "-c", hooks[name][-1]["hooks"][0]["command"]]
        options = {"capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(argv, input=text, cwd=self.cwd, check=False, **options)

    def deliver(self, event):
        done = self.run_hook(event["hook_event_name"], json.dumps(event))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
