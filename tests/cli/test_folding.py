"""Long summaries, folded by folder."""

from hypothesis import given
from hypothesis import strategies as st

from stella.cli.folding import folded
from stella.core.report import FileRecord

NAMES = st.sampled_from(["a", "ab", "b.py", "c.py", ".d", "e.txt"])


def rows(paths, max_rows):
    groups = folded([FileRecord(path, ("C",), 1, 0, ()) for path in paths], max_rows)
    return [(name, [each.path for each in members]) for name, members in groups]


@given(st.sets(st.lists(NAMES, min_size=1, max_size=4).map("/".join)), st.integers(2, 12))
def test_each_path_is_in_one_row_and_the_rows_fit(paths, max_rows):
    found = rows(sorted(paths), max_rows)

    assert len(found) <= max_rows
    assert sorted(path for _, members in found for path in members) == sorted(paths)


def test_a_few_edits_stay_visible_beside_bulk_changes():
    edits = ["app.py", "web/src/a.js", "web/src/b.js"]
    bulk = [f"{n}.log" for n in range(99)] + [f"web/node_modules/{n}/x.js" for n in range(99)]

    names = [name for name, _ in rows(bulk + edits, 50)]

    assert names == ["*.log", "app.py", "web/node_modules/", "web/src/a.js", "web/src/b.js"]
