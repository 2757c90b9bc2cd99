"""Finds the user's own classes and functions by names such as `my_module:MyTerm`.

Only `load` imports. What reads a stored run uses `find`, so that a file cannot make the package run code.
"""

import pkgutil
import sys
from typing import Any

from ivvae_tf.core.errors import InputError

# What was handed over as an object, since a class made inside a function has no name to look up.
_GIVEN: dict[str, Any] = {}


def is_name(text: object) -> bool:
    return isinstance(text, str) and ":" in text


def name_of(code: Any) -> str:
    """The name of a class or function. This process finds it by that name from now on."""
    name = f"{code.__module__}:{code.__qualname__}"
    _GIVEN[name] = code
    return name


def find(name: str) -> Any:
    """The class or function, or None unless this process has already imported its module."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in path.split("."):
        # Through `__dict__`, because a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(attribute)
    return found or _GIVEN.get(name)


def load(name: str) -> Any:
    """The class or function, imported if need be."""
    try:
        return find(name) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Could not load {name}: {error}. Write it as module:name, with the module in the working folder or "
            "on PYTHONPATH."
        ) from error
