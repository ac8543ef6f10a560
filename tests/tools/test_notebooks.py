import base64
import json
import random

import pytest

from stella.tools.builtin import notebooks

PNG = base64.b64encode(random.Random(1).randbytes(30_000)).decode()
SVG = [f'<path d="M {n} 0" style="a[{n}]"/>\n' for n in range(3000)]
WRAPPED = [PNG[at : at + 76] + "\\\n" for at in range(0, 7600, 76)]
NOTEBOOK = {
    "cells": [
        {
            "attachments": {"a.png": {"image/png": PNG}},
            "cell_type": "markdown",
            "source": ["Café\n", f"![b](data:image/png;base64,{PNG}) after"],
        },
        {
            "cell_type": "code",
            "outputs": [
                {"data": {"image/png": PNG + "\n", "image/svg+xml": SVG, "text/plain": ["<Fig>"]}},
                {"data": {"text/html": ['f = "data:image/png;base64,' + WRAPPED[0], *WRAPPED]}},
            ],
            "source": ['show({"image/png": "' + "kept " * 50 + '"})\n', "last = 1"],
        },
    ],
    "nbformat": 4,
}
JUPYTER = json.dumps(NOTEBOOK, indent=1, ensure_ascii=False) + "\n"
SAVED = {
    "jupyter": JUPYTER.encode(),
    "crlf": JUPYTER.replace("\n", "\r\n").encode(),
    "utf-16": JUPYTER.encode("utf-16"),
    "one line": json.dumps(NOTEBOOK, separators=(",", ":")).encode(),
    "escaped slashes": JUPYTER.replace("/", r"\/").encode(),
}


@pytest.fixture
def notebook(root):
    path = root / "n.ipynb"
    path.write_text(JUPYTER)
    return path


def read(session, **arguments):
    return session.call("read_file", {"path": "n.ipynb", **arguments}).for_model


def rows(text):
    pairs = (row.split("\t", 1) for row in text.split("\n") if not row.startswith("["))
    return {int(number): line for number, line in pairs}


@pytest.mark.parametrize("form", SAVED)
def test_images_are_omitted_and_a_copy_of_the_read_can_be_edited(session, notebook, form):
    notebook.write_bytes(SAVED[form])
    shown = read(session)
    copied = "\n".join(rows(shown).values())

    edit = {"old_string": copied, "new_string": copied.replace("last = 1", "last = 2")}
    result = session.call("edit_file", {"path": "n.ipynb", **edit})

    assert len(shown) < 2000
    assert copied.count("<omitted") == 5
    assert "kept " * 50 in copied
    assert "<Fig>" in copied
    assert result.output == "updated n.ipynb (+1 -1)"
    codec = "utf-16-le" if form == "utf-16" else "utf-8"
    old, new = "last = 1".encode(codec), "last = 2".encode(codec)
    assert notebook.read_bytes() == SAVED[form].replace(old, new)


def test_line_numbers_stay_true_and_going_on_shows_every_row_once(session, notebook):
    whole, lines = rows(read(session)), JUPYTER.split("\n")
    for number, line in whole.items():
        assert lines[number - 1].startswith(line.partition("<omitted")[0])
    assert max(whole) == JUPYTER.count("\n")

    seen, offset = [], "1"
    while offset:
        page = read(session, offset=int(offset), limit=4)
        seen += rows(page).items()
        offset = page.partition("offset=")[2].partition("]")[0]

    assert seen == list(whole.items())


def test_a_script_and_another_kind_of_file_still_get_the_images(session, notebook, root):
    (root / "n.json").write_text(JUPYTER)

    assert PNG[:3000] in session.call("read_file", {"path": "n.ipynb"}).output
    assert PNG[:3000] in session.call("read_file", {"path": "n.json"}).for_model


def test_writing_back_a_read_keeps_the_images(session, notebook):
    content = "\n".join(rows(read(session)).values()).replace("Café", "Tea") + "\n"

    assert session.call("write_file", {"path": "n.ipynb", "content": content}).ok
    assert notebook.read_text() == JUPYTER.replace("Café", "Tea")


@pytest.mark.parametrize("path", ["n.ipynb", "copy.ipynb"])
def test_a_placeholder_whose_image_is_not_there_is_never_written(session, notebook, root, path):
    content = "\n".join(rows(read(session)).values())
    notebook.write_text("{}")

    result = session.call("write_file", {"path": path, "content": content})

    assert f"an image that is not in {path}" in result.output
    assert notebook.read_text() == "{}"
    assert not (root / "copy.ipynb").exists()


def test_a_notebook_cut_off_inside_an_image_is_still_read(session, notebook):
    notebook.write_text(JUPYTER[:1000])

    assert "\n".join(rows(read(session)).values()) == JUPYTER[:1000]


def test_a_notebook_past_the_limit_is_read_as_a_large_file(session, notebook, monkeypatch):
    monkeypatch.setattr(notebooks, "_MAX_BYTES", 1000)
    notebook.write_text(JUPYTER * 2)

    assert "<omitted" not in read(session)
    assert len(read(session)) < 7000


def test_chance_matches_in_an_image_do_not_fill_a_search(session, notebook):
    notebook.write_text(json.dumps({"image/png": PNG}, indent=1))

    assert session.call("search", {"pattern": "x"}).for_model == "n.ipynb:2:[an embedded image]"
