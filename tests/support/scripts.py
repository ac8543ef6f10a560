"""Lines of a replay file, for a scripted model that goes through the pipeline's stages."""

import json


def call(name, /, **given):
    return {"tool_calls": [{"name": name, "input": given}]}


def write(path, content):
    return call("write_file", path=path, content=content, reason="as asked")


def triage(task_class):
    return {"stage": "triage", **call("classify", task_class=task_class)}


def judge(passed, summary="Because."):
    return {"stage": "judge", **call("verdict", passed=passed, summary=summary)}


def reflect(*lessons):
    return {"stage": "reflect", **call("lessons", lessons=list(lessons))}


DONE = {"text": "Done."}


def scripted(root, *lines):
    """Save a replay file beside the workspace, and give its `--model` name."""
    path = root.parent / "stages.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return f"script/{path}"
