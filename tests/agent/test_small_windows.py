"""Local servers with a small window, most of which never say that it is full."""

import json
from dataclasses import replace

import pytest
from model_server import Says
from real_hosts import llama3_template, llama_cpp, ollama, prompt_tokens, qwen_template, tokens

import stella

TASK = "Read every page, and mind the zebra."
PATHS = ["/v1", "/v1/messages", "/v1/responses"]


@pytest.fixture
def run(root, server):
    """Runs a model that reads pages of these many lines, and then says that it is done."""
    (root / "book.txt").write_text("".join(f"line {n} is about very little\n" for n in range(2000)))
    server.intercept = lambda body: None if "tools" in body else Says("It read some pages.")

    def run(model, pages, path="/v1", task=TASK, settings=""):
        (root / "stella.toml").write_text(f"[skills]\nmining = false\n[model]\n{settings}")
        for number, lines in enumerate(pages):
            page = {"path": "book.txt", "offset": number + 1, "limit": lines}
            server.play(Says("", [("read_file", page)]))
        server.play(*[Says("Done.")] * 4)
        run.events = []
        url = server.url + path
        with stella.Session(root, model, base_url=url, on_event=run.events.append) as session:
            return session.run(task, pipeline=False)

    run.seen = lambda kind: [event for event in run.events if event.type == kind]
    return run


@pytest.mark.parametrize("pages", [[120] * 4, [250] * 3, [900] * 3, [3, 3, 900, 3]])
def test_a_prompt_that_ollama_cuts_is_noticed_and_compacted(server, run, pages):
    server.behaviour = ollama(4096)

    summary = run("ollama/small", pages)

    assert (summary.status, summary.text) == ("completed", "Done.")
    [notice] = run.seen("notice")
    assert "window of about 4,096 tokens" in notice.message
    assert "OLLAMA_CONTEXT_LENGTH" in notice.message
    assert len(run.seen("retry")) == 1
    assert TASK in json.dumps(server.requests[-1].body)


def test_another_server_that_counts_far_too_few_tokens_is_noticed_too(server, run):
    server.behaviour = lambda body, says: replace(
        says, usage=(min(prompt_tokens(body), 3900), 9, 0)
    )

    assert run("local/small", [900]).status == "completed"

    assert "dropped part of the prompt" in run.seen("notice")[0].message
    assert prompt_tokens(server.requests[-1].body) < 3900


@pytest.mark.parametrize(
    ("model", "template"),
    [
        ("local/small", tokens),
        ("ollama/small", llama3_template),
        ("ollama/small", lambda tools, *messages: tokens(*messages)),
    ],
)
@pytest.mark.parametrize("pages", [[90] * 6, [30, 250, 250]])
def test_a_count_that_stops_growing_is_noticed_however_it_is_made(
    server, run, model, template, pages
):
    server.behaviour = ollama(4096, template)

    assert run(model, pages).text == "Done."

    [notice] = run.seen("notice")
    assert "window of about 4,096 tokens" in notice.message


@pytest.mark.parametrize("template", [llama3_template, qwen_template])
def test_what_a_chat_template_leaves_out_is_not_taken_for_a_cut(server, run, template):
    server.behaviour = ollama(131_072, template)
    notes = {"path": "notes.txt", "content": "A note on a page. " * 300}
    server.play(Says("I will take notes.", [("write_file", notes)]))

    assert run("ollama/small", [60] * 6).text == "Done."

    assert (run.seen("compaction"), run.seen("notice")) == ([], [])


def test_a_low_count_is_no_cut_far_below_the_window_that_ollama_gave(server, run):
    counts = iter([1300, 3000, 3001, 3002])
    server.behaviour = lambda body, says: replace(says, usage=(next(counts), 9, 0))
    server.pages["/api/ps"] = {"models": [{"name": "small", "context_length": 32_768}]}

    assert run("ollama/small", [150] * 3).text == "Done."

    assert run.seen("notice") == []


def test_ollama_is_asked_for_its_window_so_that_it_cuts_nothing(server, run):
    server.behaviour = ollama(4096)
    loaded = [
        {"name": "big:latest", "context_length": 99_000},
        {"name": "small:latest", "context_length": 4096},
    ]
    server.pages["/api/ps"] = {"models": loaded}

    assert run("ollama/small", [15] * 10 + [300, 3, 900]).text == "Done."

    assert max(prompt_tokens(request.body) for request in server.requests) < 4096
    [notice] = run.seen("notice")
    assert "only 4,096 tokens" in notice.message
    assert "OLLAMA_CONTEXT_LENGTH" in notice.message


def test_a_task_that_ollama_cannot_read_whole_is_an_error(server, run):
    server.behaviour = ollama(4096)

    summary = run("ollama/small", [], task="Mind the zebra. " * 1000)

    assert summary.status == "error"
    assert "OLLAMA_CONTEXT_LENGTH" in summary.reason


def uncached(body, says):
    """Only what follows the last reply is counted."""
    messages = body["messages"]
    return replace(says, usage=(tokens(messages[-2:] if len(messages) > 2 else body), 10, 0))


HONEST_COUNTS = {
    "only uncached tokens": uncached,
    "no usage": lambda body, says: replace(says, usage=None),
    "an efficient tokeniser": lambda body, says: replace(
        says, usage=(prompt_tokens(body) // 2, 9, 0)
    ),
    "always the same": lambda body, says: replace(says, usage=(1500, 10, 0)),
    "a large window": ollama(131_072),
}


@pytest.mark.parametrize("model", ["ollama/small", "local/small"])
@pytest.mark.parametrize("behaviour", HONEST_COUNTS.values(), ids=HONEST_COUNTS)
def test_a_low_count_alone_is_not_taken_for_a_cut_prompt(server, run, model, behaviour):
    server.behaviour = behaviour

    assert run(model, [900, 300, 2, 600]).status == "completed"

    assert (run.seen("compaction"), run.seen("retry")) == ([], [])


def test_long_steps_alone_do_not_make_an_uncached_count_look_cut(server, run):
    server.behaviour = uncached

    assert run("ollama/small", [120, 400, 400]).status == "completed"

    assert run.seen("notice") == []


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("window", [4096, 4321])
def test_a_reply_that_the_window_cuts_leads_to_compaction(server, run, path, window):
    server.behaviour = llama_cpp(window, reply_tokens=300)

    summary = run("local/small", [20] * 14, path)

    assert (summary.status, summary.text) == ("completed", "Done.")
    assert [retry.reason for retry in run.seen("retry")] == ["the context window is full"]
    assert run.seen("notice") == []


def test_a_reply_that_is_still_cut_with_more_room_stands_with_a_notice(server, run):
    def behaviour(body, says):
        stop = "limit" if says.text == "Done." else "end"
        return replace(says, stop=stop, usage=(prompt_tokens(body), 333, 0))

    server.behaviour = behaviour

    assert run("local/small", [900]).text == "Done."

    assert len(run.seen("compaction")) == 1
    assert "cut short" in run.seen("notice")[0].message


def test_a_summary_that_rambles_is_broken_off(server, run):
    endless = Says("It read, and then " * 200, breaks="hang")
    server.intercept = lambda body: None if "tools" in body else endless

    assert run("local/small", [30] * 6, settings="context_window = 2048").text == "Done."

    assert "It read, and then" in json.dumps(server.requests[-1].body)
    assert (run.seen("retry"), run.seen("notice")) == ([], [])


def test_a_window_that_an_error_states_is_kept_to_from_then_on(server, run):
    server.behaviour = llama_cpp(4096)

    assert run("local/small", [900] * 5).status == "completed"

    assert sum(prompt_tokens(request.body) >= 4096 for request in server.requests) == 1


@pytest.mark.parametrize("path", PATHS)
def test_a_configured_window_is_never_overrun(server, run, path):
    settings = "context_window = 4096\nmax_output_tokens = 700"

    assert run("local/small", [40, 900, 5] * 3, path, settings=settings).status == "completed"

    assert max(prompt_tokens(request.body) for request in server.requests) <= 4096 - 700
    assert run.seen("compaction")
