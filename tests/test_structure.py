"""The package is built as BUILD_NOTES.md says."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "BUILD_NOTES.md").read_text(encoding="utf-8").split("## ")[1]
ROWS = [names for line in TABLE.splitlines() if line.startswith("|") and (names := re.findall(r"`(\w+)/?`", line))]
ROW_OF = {name: number for number, names in enumerate(ROWS) for name in names}
COMMANDS = {"train", "evaluate", "predict", "generate", "export", "sweep"}


def imports(file):
    """The package's top-level modules that a file imports."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ivvae_tf"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_every_module_has_a_row_and_imports_from_no_later_one():
    package = ROOT / "ivvae_tf"
    modules = {file: Path(file.relative_to(package).parts[0]).stem for file in package.rglob("*.py")}
    del modules[package / "__init__.py"]
    assert set(modules.values()) == set(ROW_OF)
    pairs = {(module, other) for file, module in modules.items() for other in imports(file)}
    assert {(module, other) for module, other in pairs if ROW_OF[other] > ROW_OF[module] or other in COMMANDS} == set()
