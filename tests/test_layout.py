"""Rules for the source that neither ruff nor import-linter can check."""

import ast
from collections import Counter
from pathlib import Path

import stella

MODULES = {
    path: ast.parse(path.read_bytes()) for path in Path(stella.__file__).parent.rglob("*.py")
}
CLASSES = [
    node for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef)
]


def test_no_class_name_has_two_meanings():
    counts = Counter(node.name for node in CLASSES)

    assert counts["Session"] == 1
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_module_and_public_class_says_what_it_is():
    public = [node for node in CLASSES if not node.name.startswith("_")]

    assert [node.name for node in public if not ast.get_docstring(node)] == []
    assert [path for path, tree in MODULES.items() if not ast.get_docstring(tree)] == []
