"""Odd files in the tools folder stop no other tool, and adoption loses none."""

import os

import pytest
from toolkit import COUNT, FIRST_LINE, NOTES, adopt, call, foundry_context, install, propose, rows

from stella.core.errors import StellaError
from stella.foundry.reports import validate_manifests

HEADER = 'name = "odd"\ndescription = "x"\n'


def checked(root):
    with foundry_context(root) as foundry:
        [file] = validate_manifests(foundry, None)
    return file


@pytest.mark.parametrize("name", ["count.sh", "count.toml"])
def test_adoption_overwrites_no_file_that_it_never_adopted(root, name):
    mine = propose(root).parent / name
    mine.write_text("my own work")

    with pytest.raises(StellaError, match=f"would overwrite .*{name}"):
        adopt(root)

    assert mine.read_text() == "my own work"
    assert rows(root, "SELECT * FROM tool_versions") == []


def test_a_proposed_tool_replaces_an_earlier_edit_but_not_a_later_one(root):
    script = install(root)
    staged = propose(root, script=FIRST_LINE)
    script.write_text(f"{COUNT}# edited\n")
    for path in staged.iterdir():
        os.utime(path, (1, 1))

    with pytest.raises(StellaError, match="a later edit"):
        adopt(root)
    assert "edited" in script.read_text()

    propose(root, script=FIRST_LINE)
    assert adopt(root).state.version == 2


def test_examples_that_an_old_draft_leaves_unchecked_stop_no_other_tool(root):
    install(root).with_name("odd.toml").write_text(
        f"{HEADER}[foundry]\n[input_schema]\nproperties.a.examples = 3\n"
        '"$schema" = "http://json-schema.org/draft-04/schema#"\n'
    )

    assert call(root, "count", NOTES).output == "3\n"


def test_validation_names_a_script_that_cannot_even_be_looked_up(root):
    (root / ".stella/tools").mkdir(parents=True)
    (root / ".stella/tools/odd.toml").write_text(f'{HEADER}command = ["./{"x" * 300}.sh"]')

    assert "is missing" in checked(root).errors[0]


def test_validation_says_what_a_proposed_manifest_needs_next(root):
    manifest = propose(root) / "count.toml"
    assert checked(root).notes == ["staged; `stella tools --adopt count` runs its witness"]

    manifest.write_text(f'command = ["true"]\n{manifest.read_text().replace("[foundry]", "")}')
    assert "no [foundry] table" in checked(root).warnings[0]
