"""Writes `reference.md` from the public names' own signatures and docstrings.

python docs/reference_page.py
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ivvae_tf
from ivvae_tf.data.options import DataOptions, Options

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

These are the public names, which later releases keep. Every other module and attribute is internal. The commands list
their flags under `--help`, and [Settings](settings.md) lists the settings.

In a shape, N counts images and B those of one batch. H and W are their height and width, and J is the number of style
dimensions. C counts an image's channels or a head's classes. `python docs/reference_page.py` writes this page.
"""
FIRST = ("run", "Run", "run_sweep", "IVVAE", "Code", "Encoder", "Decoder", "InputError", "NonFiniteLossError")
# Of other classes the members are internal, or Keras's own.
CLASSES_WITH_MEMBERS = ("Run", "IVVAE", "losses.LossTerm", "metrics.Information")
OPTIONS, OWN_ARGUMENTS = Options.model_fields | DataOptions.model_fields, ("labels", "data_dir")
# Of these packages only some names are public.
ONLY = {"backbones": ("load", "Unavailable")}
KERAS_HOOKS = ("get_config", "from_config", "save_own_variables", "load_own_variables", "train_step", "test_step")


def call(name: str, thing: Any) -> str:
    """The call with its defaults, or nothing for what users do not call."""
    if not callable(thing) or name == "Run" or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    has_init = inspect.isclass(thing) and inspect.isfunction(vars(thing).get("__init__"))
    parameters = inspect.signature(thing.__init__ if has_init else thing).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])
    text = re.sub(r"=\w+\(.*?\)|=<.*?>", "=...", f"{name}{bare}".replace("'", '"'))
    return f"```py\n{textwrap.fill(text, 116, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def paragraphs(docstring: str) -> Iterator[str]:
    for heading, body, plain in re.findall(r"(?m)^(\w+):\n((?:(?:    .*)?(?:\n|\Z))+)|^(.+(?:\n.+)*)", docstring):
        body = textwrap.dedent(body).strip()
        if heading == "Example":
            yield f"```py\n{body}\n```"
        elif heading in ("Args", "Attributes"):
            yield re.sub(r"(?m)^([*\w]+):", r"- `\1`:", body).replace("\n    ", "\n  ")
        else:
            yield f"{heading}: {body}" if heading else plain


def entry(name: str, thing: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if isinstance(thing, dict):
        yield f"By name: {', '.join(f'`{key}`' for key in thing)}."
        return
    if name == "losses.Weight":
        yield "The type of a `LossTerm`'s field that takes a number or a [schedule](python.md), and can be assigned."
        return
    yield call(name, thing)
    yield from paragraphs(inspect.cleandoc(thing.__doc__ or ""))
    if name == "data.load":
        yield "\n".join(f"- `{key}`: {field.description}" for key, field in OPTIONS.items() if key not in OWN_ARGUMENTS)
    for member in vars(thing) if name in CLASSES_WITH_MEMBERS else ():
        found = getattr(thing, member, None)
        is_own = isinstance(found, property) or inspect.isroutine(found)
        if is_own and not member.startswith(("_", "model_")) and member not in KERAS_HOOKS:
            yield from entry(f"{name}.{member}", found, level + 1)


def page() -> str:
    parts = [INTRODUCTION.strip(), "## `ivvae_tf`"]
    for name in FIRST:
        parts += entry(name, getattr(ivvae_tf, name), 3)
    for name in sorted(set(ivvae_tf.__all__) - set(FIRST)):
        module = getattr(ivvae_tf, name)
        parts += [f"## `ivvae_tf.{name}`", *paragraphs(module.__doc__)]
        for member in ONLY.get(name, module.__all__):
            parts += entry(f"{name}.{member}", getattr(module, member), 3)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
