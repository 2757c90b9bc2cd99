"""The places where images were taken, as a table's column or a level of the folders names them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout.class_folders import label_of
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import label_cells

MOST_SITES = 200
_UNKNOWN = ("", "n/a", "#n/a", "nan", "none", "null", "unknown", "?", "-")


def of_folders(paths: Sequence[str], level: int | None) -> tuple[list[str], dict[int, str]]:
    """The paths without the folder at that `level`, and by row the site that this folder names."""
    bare, sites = list(paths), dict[int, str]()
    if not level:
        return bare, sites
    for row, names in enumerate(path.split("/") for path in paths):
        if level < len(names) and not split_names.is_unlabelled(names[level - 1]):
            sites[row] = label_of(names.pop(level - 1))
            bare[row] = "/".join(names)
    return bare, sites


def named(sites: Mapping[int, str], count: int, options: Options, findings: Findings) -> np.ndarray | None:
    """Each of so many images' site as text, or "" for none; [N]. None if the options ask for no sites."""
    if not options.has_sites:
        return None
    names, spellings = np.full(count, "", object), dict[str, str]()
    for row, cell in sorted(sites.items(), key=lambda pair: pair[1]):
        if (name := label_cells.plain(cell)).casefold() not in _UNKNOWN:
            names[row] = spellings.setdefault(name.casefold(), name)
    flag = f"--site_column={options.site_column}" if options.site_column else f"--site_level={options.site_level}"
    if not 2 <= len(spellings) <= MOST_SITES:
        remedy = "For a patient or the like, use --group_column." if len(spellings) > 1 else ""
        raise InputError(
            f"{flag} gives {counted(len(spellings), 'site')}{f' ({some(spellings.values())})' * bool(spellings)}, and "
            f"it takes 2 to {MOST_SITES}. {remedy}".strip()
        )
    found, sizes = np.unique(names[names != ""], return_counts=True)
    listed = ", ".join(f"{name!r} ({size:,})" for name, size in zip(found[:10], sizes, strict=False))
    missing = count - sizes.sum()
    unknown = f" That of {counted(missing, 'image')} is unknown, and is inferred." if missing else ""
    findings.notices.append(f"Sites: {listed}{f' and {len(found) - 10} more' * (len(found) > 10)}.{unknown}")
    return names
