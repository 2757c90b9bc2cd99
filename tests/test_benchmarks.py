"""The benchmarks are too slow to run here, but whatever they name in the package must exist."""

import ast
import pkgutil
from pathlib import Path

import pytest

BENCHMARKS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


def imported_names(tree):
    """By the name that a script gives it, the full name of each thing that it imports from the package."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in node.names}
    return {name: full for name, full in names.items() if full.partition(".")[0] == "ivvae_tf"}


def missing_names(source):
    """The imports that do not resolve, and the attributes of them, as in `planning.plan_run`."""
    tree = ast.parse(source)
    imported = imported_names(tree)
    used = set(imported.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in imported:
            used.add(f"{imported[node.value.id]}.{node.attr}")
    missing = []
    for name in sorted(used):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            missing.append(name)
    return missing


@pytest.mark.parametrize("script", BENCHMARKS, ids=lambda script: script.name)
def test_what_a_benchmark_names_in_the_package_exists(script):
    assert missing_names(script.read_text("utf-8")) == []


def test_a_lost_module_and_a_lost_function_are_both_found():
    source = "from ivvae_tf.gone import Thing\nfrom ivvae_tf import data\ndata.load\ndata.gone"
    assert missing_names(source) == ["ivvae_tf.data.gone", "ivvae_tf.gone.Thing"]
