"""The commands and the calls that the manual shows exist, and take the flags and keywords that it gives them."""

import ast
import importlib
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

import ivvae_tf
from ivvae_tf.config import sources
from ivvae_tf.config.model import ModelSettings
from ivvae_tf.data.options import Options

ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
COMMANDS = ("train", "evaluate", "predict", "generate", "export", "sweep", "label")
# What `**keywords` stands for.
OPEN_KEYWORDS = {*Options.model_fields, *ModelSettings.model_fields, *sources.KEYWORDS}


def flags_of(command):
    return importlib.import_module(f"ivvae_tf.{command}").FLAGS


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_s_command_lines_parse(command):
    lines = re.findall(rf"(?m)^python -m ivvae_tf\.{command} (.*)", MANUAL.replace("\\\n", " "))
    names = {word.partition("=")[0] for line in lines for word in shlex.split(line, comments=True)}
    assert {name for name in names if name.startswith("--")} <= {f"--{name}" for name in flags_of(command)}
    assert f"`{command}`" in MANUAL or lines


def test_every_flag_in_the_pages_on_data_belongs_to_a_command():
    text = "".join(
        (ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("own-data", "photos", "runs", "labelling")
    )
    assert set(re.findall(r"`--(\w+)", text)) <= {name for command in COMMANDS for name in flags_of(command)}


def calls():
    owners = {"ivvae_tf": "", "run": "Run.", "model": "IVVAE."}
    pages = MANUAL.replace((ROOT / "docs/reference.md").read_text("utf-8"), "")
    for block in re.findall(r"(?ms)^```py(?:thon)?\n(.*?)^```", pages):
        for call in (node for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Call)):
            owner, _, name = ast.unparse(call.func).partition(".")
            if owner in owners and re.fullmatch(r"[\w.]+", name):
                yield owners[owner] + name, {keyword.arg for keyword in call.keywords if keyword.arg}


def test_the_manual_s_calls_take_their_keywords():
    found = list(calls())
    assert {"run", "Run.open", "IVVAE.fit", "data.load"} <= {name for name, _ in found}
    for name, keywords in found:
        called = pkgutil.resolve_name(f"ivvae_tf:{name}")
        parameters = inspect.signature(called).parameters
        is_open = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        if name.startswith(("Run", "run", "data")) or not is_open:
            assert keywords <= parameters.keys() | (OPEN_KEYWORDS if is_open else set()), name


def test_every_data_option_is_a_keyword_and_a_flag():
    shared = set(Options.model_fields) - {"classes", "image_shape", "allow_unlabelled"}
    assert shared <= sources.KEYWORDS.keys() & set(flags_of("train"))
    with pytest.raises(ivvae_tf.InputError, match=r"Did you mean 'data\.group_column'"):
        ivvae_tf.data.load("mnist_sample", group_colum="patient")
