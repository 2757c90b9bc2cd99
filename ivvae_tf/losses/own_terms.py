"""Makes the user's own loss terms from their names in the settings."""

from collections.abc import Mapping
from typing import Any

from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError
from ivvae_tf.losses.term import LossTerm


def parse(term: LossTerm | str | Mapping[str, Any]) -> LossTerm:
    """From a `LossTerm`, a name such as `my_module:MyTerm`, or a dict of that `name` and the term's settings."""
    if isinstance(term, LossTerm):
        return term
    settings: dict[str, Any] = dict(term) if isinstance(term, Mapping) else {"name": term}
    name = settings.pop("name", None)
    kind = plugins.load(name) if plugins.is_name(name) else None
    if not (isinstance(kind, type) and issubclass(kind, LossTerm)):
        raise InputError(
            "A loss term must be an ivvae_tf.losses.LossTerm, or the name of such a class as module:Class; "
            f"received {term!r}."
        )
    return kind.parse(settings, f"{name}.")


def table_of(term: LossTerm) -> dict[str, Any]:
    """The dict that `parse` turns back into this term."""
    settings = {name: value for name, value in term.get_config().items() if value is not None}
    return {"name": plugins.name_of(type(term)), **settings}
