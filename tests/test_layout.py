"""The rules that keep the source readable."""

import ast

from folders import ROOT

SOURCES = {
    path.relative_to(ROOT / "quatkg").with_suffix(""): ast.parse(path.read_text())
    for path in (ROOT / "quatkg").rglob("*.py")
}
# A part may import those on lower levels, and itself.
LEVELS = [
    {"errors", "devices", "quaternion", "weights"},
    {"system"},
    {"data"},
    {"completion", "factorization"},
    {"runs"},
    {"cli", "__init__"},
]
HALVES = {(part, half) for part in ("data", "runs") for half in ("facts", "series")}
OTHER = {"facts": "factorization", "series": "completion"}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_one_way_and_the_methods_know_no_tables_or_configs():
    level = {part: number for number, parts in enumerate(LEVELS) for part in parts}
    for path, tree in SOURCES.items():
        own = path.parts[0]
        for package, *rest in imports(tree):
            if package == "quatkg" and rest:
                assert rest[0] == own or level[rest[0]] < level[own], path
            if path.parts[:2] in HALVES:
                assert rest[:1] != [OTHER[path.parts[1]]], path
                assert (
                    own == "data"
                    or rest[:1] != ["runs"]
                    or (*rest,)[:2] not in HALVES - {path.parts[:2]}
                ), path
            if own in ("completion", "factorization", "quaternion"):
                assert package not in ("pandas", "ml_collections", "pathlib", "logging"), path


def test_every_public_function_and_class_has_a_docstring():
    def public(node):
        for child in node.body:
            if isinstance(child, ast.FunctionDef | ast.ClassDef) and child.name[0] != "_":
                yield child
                yield from public(child) if isinstance(child, ast.ClassDef) else ()

    nodes = [(path, node) for path, tree in SOURCES.items() for node in public(tree)]
    assert nodes and not [(path, node.name) for path, node in nodes if not ast.get_docstring(node)]
