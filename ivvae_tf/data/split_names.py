"""Tells from a folder's name or a table's cell which split it stands for."""

import re
from collections.abc import Sequence

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.text import decode_file_names, list_flag

# An image ends in one of the first three. UNLABELLED ones are trained on without their label.
TRAIN, VALIDATION, TEST, UNLABELLED, IGNORED, CLASS = range(6)
NAMES = ("train", "validation", "test")
ROLES = {name: role for role, name in enumerate((*NAMES, "unlabelled", "ignore", "class"))}
PLAIN_NAMES = {
    **dict.fromkeys(("train", "training", "unlabeled", "unlabelled"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_WORDS = {TRAIN: "train(ing)?", VALIDATION: "val|valid|validate|validation|dev", TEST: "test(ing)?"}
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
        roles[decode_file_names(name).strip().casefold()] = ROLES[role.strip()]
    return roles


def role_of(name: str, entries: Sequence[str] = ()) -> int | None:
    """What the user says the name stands for, or else the one split that a word of it names."""
    stated = given(entries).get(decode_file_names(name).casefold())
    if stated is not None:
        return None if stated == CLASS else stated
    if is_unlabelled(name):
        return UNLABELLED
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]

    def has_word(pattern: str) -> bool:
        return any(re.fullmatch(f"({pattern})(set|data|images)?", word) for word in words)

    roles = [role for role, pattern in _WORDS.items() if has_word(pattern)]
    # Any split can be labelled, so that word means training only where no other names a split.
    if not roles and has_word("labell?ed"):
        return TRAIN
    return roles[0] if len(roles) == 1 else None


def is_unlabelled(name: str) -> bool:
    return bool(re.fullmatch(_WITHOUT_LABELS, re.sub(r"[\W_]", "", name.casefold())))


def role_flag(name: str, role: str) -> str:
    """The flag that gives a folder, a table or a cell that role."""
    return list_flag("split_names", [f"{name}={role}"])


def how_to_say(name: str) -> str:
    roles = ", ".join(role for role in ROLES if role != "class")
    return f"Say what it is with {role_flag(name, 'ROLE')}, where ROLE is one of: {roles}."
