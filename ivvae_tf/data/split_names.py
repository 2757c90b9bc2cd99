"""Tells from a folder's name or a table's cell which split it stands for."""

import re
from collections.abc import Sequence

from ivvae_tf.core.errors import InputError, check_choice

# An image ends in one of the first three. UNLABELLED ones are trained on without their label.
TRAIN, VALIDATION, TEST, UNLABELLED, IGNORED, CLASS = range(6)
NAMES = ("train", "validation", "test")
ROLES = {name: role for role, name in enumerate((*NAMES, "unlabelled", "ignore", "class"))}
PLAIN_NAMES = {
    **dict.fromkeys(("train", "training", "unlabeled", "unlabelled"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_WORDS = {TRAIN: "train(ing)?|labell?ed", VALIDATION: "val|valid|validate|validation|dev", TEST: "test(ing)?"}
_WITHOUT_LABELS = (
    r".*unlabell?ed.*|(un|non?|not(yet)?|without|needs?|missing|to(be)?)"
    r"(label(s|l?ed|l?ing)?|annotat(e|ed|ions?)|tagged|classif(y|ied)|categori[sz]ed?|sort(ed)?)(images|photos|data)?\d*"
)


def given(entries: Sequence[str]) -> dict[str, int]:
    """The role of each name, from entries such as "extra=train"."""
    roles = {}
    for entry in entries:
        name, equals, role = entry.rpartition("=")
        if not equals:
            raise InputError(f"--split_names takes entries such as extra=train; received {entry!r}.")
        check_choice("role in --split_names:", role.strip(), ROLES)
        roles[name.strip().casefold()] = ROLES[role.strip()]
    return roles


def role_of(name: str, entries: Sequence[str] = ()) -> int | None:
    """What the user says the name stands for, or else the one split that a word of it names."""
    if (role := given(entries).get(name.casefold())) is not None:
        return None if role == CLASS else role
    if is_unlabelled(name):
        return UNLABELLED
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    roles = {
        role
        for role, pattern in _WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|data|images)?", word) for word in words)
    }
    return roles.pop() if len(roles) == 1 else None


def is_unlabelled(name: str) -> bool:
    return bool(re.fullmatch(_WITHOUT_LABELS, re.sub(r"[\W_]", "", name.casefold())))


def how_to_say(name: str) -> str:
    return f"Say what it is with --split_names={name}=ROLE, where ROLE is one of: {', '.join(list(ROLES)[:-1])}."
