"""The source's docstrings, and the picture of it in the docs."""

import ast
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "reconciler"
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_class_has_a_docstring():
    classes = (
        (file, each)
        for file in SOURCE.rglob("*.py")
        for each in ast.walk(ast.parse(file.read_text()))
        if isinstance(each, ast.ClassDef)
    )
    assert [
        f"{file.relative_to(SOURCE)}: {each.name}" for file, each in classes if not ast.get_docstring(each)
    ] == []


def test_the_table_of_layers_is_the_one_that_is_enforced_and_has_every_package():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [layers] = [each["layers"] for each in contracts if each["type"] == "layers"]
    assert (
        re.findall(r"(?m)^\| `(\w+)` \|", PAGE.partition("## Layers")[2].partition("\n## ")[0])
        == layers[::-1]
    )
    assert set(layers) == {file.parent.name for file in SOURCE.glob("*/__init__.py")}


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"\b(?:\w+/)+\w+\.py", PAGE)
    assert len(named) > 10
    assert [name for name in named if not (SOURCE / name).exists() and not (ROOT / name).exists()] == []
