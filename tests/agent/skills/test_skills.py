import json
import os

import pytest
from model_server import Fails, Says
from scripts import DONE, call, reflect, scripted, write
from trees import populate

import stella

SKILLS = ".stella/skills"
LESSON = "Run the tests with `make check`: plain pytest misses the fixtures."
RECOVERS = (call("read_file", path="missing.txt"), call("search"), DONE)


def skill(name, description="Does a thing.", body="Step one."):
    return f"---\nname: {name}\ndescription: {description}\n---\n\n{body}\n"


def system_prompt(root, server):
    """What a new session's model is told, and the session's notices."""
    server.play(Says("Done."))
    with stella.Session(root, "local/m", base_url=f"{server.url}/v1") as session:
        notices = notices_of(session.run("Go.", pipeline=False))
    return server.requests[-1].body["messages"][0]["content"], notices


def notices_of(summary):
    return [event.message for event in summary.events if event.type == "notice"]


def run(root, *lines, **flags):
    with stella.Session(root, scripted(root, *lines), **flags) as session:
        return session.run("Go.", pipeline=False)


def mined(root):
    return sorted(root.glob(f"{SKILLS}/*/SKILL.md"))


def test_use_skill_exists_only_when_there_are_skills(session, root):
    assert "no tool named use_skill" in session.call("use_skill", {"name": "a"}).output
    session.end_turn()
    populate(root, {f"{SKILLS}/a/SKILL.md": skill("a")})

    assert session.call("use_skill", {"name": "a"}).output == "Step one."
    assert not session.call("use_skill", {"name": "b"}).ok


def test_the_model_sees_names_and_descriptions_and_the_project_wins(root, user_scope, server):
    populate(user_scope, {f"skills/{name}/SKILL.md": skill(name, "The user's.") for name in "ab"})
    populate(root, {f"{SKILLS}/other-folder/SKILL.md": skill("b", "The project's.")})

    system, notices = system_prompt(root, server)

    assert system.endswith("- a: The user's.\n- b: The project's.")
    assert ("Step one." in system, notices) == (False, [])


@pytest.mark.parametrize(
    "saved",
    [
        b"---\nname: pdf\ndescription: 'Use when: a form'\nlicense: MIT\nmetadata:\n  v: 1\n---\n",
        b"---\nname: pdf\ndescription: >-\n  Use when:\n  a form\nallowed-tools: [Read]\n---\n",
        b"---\nname: pdf\ndescription: Use when: a form\n---\n",
        b'---\nhome: "C:\\UFFFFFFFF"\ndescription: "Use when: a form"\n---\n',
        b"---\nname: pdf\ndescription: |\n  Use when:\n  a form\nhint: [a] [b]\n---\n",
        b'\xef\xbb\xbf\r\n--- \r\ndescription: "Use when: a form"\r\n---\r\n',
        "---\r\ndescription: Use when: a form\r\n---".encode("utf-16"),
    ],
)
def test_headers_load_as_people_write_them(root, server, saved):
    (root / SKILLS / "pdf").mkdir(parents=True)
    (root / SKILLS / "pdf/SKILL.md").write_bytes(saved)

    assert system_prompt(root, server)[0].endswith("- pdf: Use when: a form")


def test_a_skill_that_cannot_load_costs_a_notice_and_not_the_others(root, server):
    files = {"good": skill("good"), "bare": "# No header\n", "huge": skill("huge") + "x" * 2**20}
    populate(root, {f"{SKILLS}/{name}/SKILL.md": text for name, text in files.items()})
    populate(root.parent, {"private/SKILL.md": skill("private")})
    (root / SKILLS / "linked").symlink_to(root.parent / "private")
    (root / SKILLS / "pipe").mkdir()
    os.mkfifo(root / SKILLS / "pipe/SKILL.md")

    system, notices = system_prompt(root, server)

    assert system.endswith("start.\n\n- good: Does a thing.")
    causes = ("`description:`", "1 MiB", "outside the workspace", "not a regular file")
    assert all(cause in notice for cause, notice in zip(causes, notices, strict=True))


def test_a_skills_own_files_can_be_read_and_no_others(session, user_scope):
    long = "".join(f"é{n}\n" for n in range(12_000))
    populate(user_scope, {"skills/a/SKILL.md": skill("a"), "skills/a/notes/long.md": long})
    populate(user_scope, {"secret.txt": "private"})
    (user_scope / "skills/a/link").symlink_to(user_scope / "secret.txt")

    def use(**given):
        return session.call("use_skill", {"name": "a", **given})

    assert use().output.endswith("\nnotes/long.md")
    first, second = (use(file="notes/long.md", part=part).output for part in (1, 2))
    assert first.removesuffix("\n[more follows; go on with part=2]") + second == long
    assert not use(file="notes/long.md", part=3).ok
    for file in ("../../secret.txt", str(user_scope / "secret.txt"), "link", "notes", "a\0"):
        assert use(file=file).output.startswith("cannot read")


def test_a_lesson_from_three_runs_becomes_a_skill_that_the_next_run_sees(root, server):
    run(root, *RECOVERS, reflect(LESSON, LESSON, LESSON))
    run(root, *RECOVERS, reflect(LESSON.upper(), LESSON.replace("make", "just")))
    assert mined(root) == []

    summary = run(root, *RECOVERS, reflect(LESSON))

    [file] = mined(root)
    assert "origin: mined" in file.read_text()
    assert file.parent.name in notices_of(summary)[0]
    assert system_prompt(root, server)[0].endswith(f"- {file.parent.name}: {LESSON}")
    lines = (root / ".stella/private/reflections.jsonl").read_text().splitlines()
    assert [json.loads(line)["run_id"] for line in lines] == [1, 2, 3]


def test_with_a_state_folder_a_mined_skill_is_kept_there(root):
    state = root.parent / "state"
    for _ in range(3):
        run(root, *RECOVERS, reflect(LESSON), state_dir=state)

    [skill] = state.glob("*/skills/*")
    with stella.Session(root, state_dir=state) as session:
        assert LESSON in session.call("use_skill", {"name": skill.name}).output
    assert not (root / ".stella").exists()


def test_a_lesson_counts_though_another_run_gave_it_meanwhile(root, server):
    run(root, *RECOVERS, reflect(LESSON))
    server.play(Says("", [("read_file", {"path": "gone.txt"}), ("search", {})]), Says("Done."))
    server.play(Says("", [("lessons", {"lessons": [LESSON]})]))

    def meanwhile(body):
        if body["tools"][0]["function"]["name"] == "lessons":
            run(root, *RECOVERS, reflect(LESSON))

    server.intercept = meanwhile
    with stella.Session(root, "local/m", base_url=f"{server.url}/v1") as session:
        session.run("Go.", pipeline=False)

    assert len(mined(root)) == 1


def test_a_mined_skill_is_never_overwritten_or_brought_back(root):
    reflections = root / ".stella/private/reflections.jsonl"

    def learn(times):
        for _ in range(times):
            run(root, *RECOVERS, reflect(LESSON))

    learn(3)
    [file] = mined(root)
    file.write_text(skill("mine"))
    reflections.write_text('null\n{"run_id": 1e999, "lessons": ["a b", 1]}\n{"run_id": 1, "less')
    learn(3)
    assert file.read_text() == skill("mine")
    assert len(reflections.read_text().splitlines()) == 6

    file.unlink()
    file.parent.rmdir()
    learn(1)
    assert mined(root) == []


@pytest.mark.parametrize(
    ("settings", "lines", "reflects"),
    [
        ("", RECOVERS, True),
        ("[skills]\nmining = false\n", RECOVERS, False),
        ("", (write("a.txt", ""), DONE), False),
        ("", (call("search"), call("read_file", path="missing.txt"), DONE), False),
        ("[run]\nmax_steps = 2\n", RECOVERS, False),
    ],
)
def test_only_a_turn_that_recovered_reflects(root, settings, lines, reflects):
    (root / "stella.toml").write_text(settings)

    run(root, *lines, reflect(LESSON))

    assert (root / ".stella/private/reflections.jsonl").exists() == reflects


def test_reflection_sees_the_failure_and_cannot_fail_the_run(root, server):
    run(root, *RECOVERS, reflect(LESSON))
    server.play(Says("", [("read_file", {"path": "gone.txt"}), ("search", {})]), Says("Done."))
    server.play(Fails(401))

    with stella.Session(root, "local/m", base_url=f"{server.url}/v1") as session:
        summary = session.run("Go.", pipeline=False)

    assert (summary.status, "no lesson was kept" in notices_of(summary)[0]) == ("completed", True)
    record = server.requests[-1].body["messages"][1]["content"]
    assert ("cannot read gone.txt" in record, LESSON in record) == (True, True)


def test_a_projects_skill_file_that_became_a_link_to_the_outside_is_not_read(session, root):
    populate(root, {f"{SKILLS}/a/SKILL.md": skill("a")})
    populate(root.parent, {"private.md": skill("a", body="Private words.")})
    assert session.call("use_skill", {"name": "a"}).ok

    (root / SKILLS / "a/SKILL.md").unlink()
    (root / SKILLS / "a/SKILL.md").symlink_to(root.parent / "private.md")
    result = session.call("use_skill", {"name": "a"})

    assert (result.ok, "outside the workspace" in result.output) == (False, True)
