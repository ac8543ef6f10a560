"""Rules for the source that neither ruff nor import-linter can check."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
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


def test_no_import_is_part_of_a_cycle():
    """import-linter does not see a module that imports from its own package's `__init__`."""
    top = Path(stella.__file__).parent.parent
    trees = {
        ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): tree
        for path, tree in MODULES.items()
    }
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                graph[name] |= {submodule if submodule in trees else node.module} - {name}

    assert "stella.runtime" in graph["stella.session"]
    TopologicalSorter(graph).prepare()
