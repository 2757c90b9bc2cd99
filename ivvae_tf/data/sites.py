"""The places where images were taken, as a table's column or a level of the folders names them."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import flag
from ivvae_tf.data import class_names, split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout.class_folders import label_of
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import label_cells

MOST_SITES = 200
_MOST_LISTED = 10
_UNKNOWN = ("", "n/a", "#n/a", "nan", "none", "null", "unknown", "?", "-")


def of_folders(paths: Sequence[str], level: int | None) -> tuple[list[str], dict[int, str]]:
    """The paths without the folder at that `level`, and by row the site that this folder names."""
    bare = list(paths)
    sites: dict[int, str] = {}
    if not level:
        return bare, sites
    for row, path in enumerate(paths):
        names = path.split("/")
        if level < len(names) and not split_names.is_unlabelled(names[level - 1]):
            sites[row] = label_of(names.pop(level - 1))
            bare[row] = "/".join(names)
    return bare, sites


def named(sites: Mapping[int, str], count: int, options: Options, findings: Findings) -> np.ndarray | None:
    """Each of so many images' site as text, or "" for none; [N]. None if the options ask for no sites."""
    if not options.has_sites:
        return None
    cells = {row: label_cells.plain(cell) for row, cell in sites.items()}
    spellings = collections.Counter(cells.values())
    site_of = _merge_spellings(spellings, findings)
    names = np.full(count, "", object)
    for row, cell in cells.items():
        names[row] = site_of.get(cell, "")

    sizes = collections.Counter(sorted(filter(None, names)))
    _check_count(list(sizes), options)
    for name, twin in class_names.rare_twins(sizes):
        findings.warnings.append(
            f"The site {name!r} has {counted(sizes[name], 'image')} and {twin!r} has {sizes[twin]:,}. "
            "If they are one site, spell them alike."
        )
    findings.notices.append(_describe(sizes, unknown_count=count - sizes.total()))
    return names


def _merge_spellings(spellings: collections.Counter[str], findings: Findings) -> dict[str, str]:
    """The site that each spelling stands for. Spellings of "unknown" are left out."""
    by_key = collections.defaultdict(list)
    for spelling in sorted(spellings):
        key = class_names.comparison_key(spelling)
        if key not in _UNKNOWN:
            by_key[key].append(spelling)
    site_of = {}
    for variants in by_key.values():
        commonest = max(variants, key=spellings.__getitem__)
        # Of those that differ only in letter case the first is taken, so that more rows do not rename a site.
        in_any_case = [variant for variant in variants if variant.casefold() == commonest.casefold()]
        site = in_any_case[0]
        site_of.update(dict.fromkeys(variants, site))
        if len(in_any_case) < len(variants):
            findings.warnings.append(f"The spellings {some(variants)} are read as one site, {site!r}.")
    return site_of


def _check_count(sites: Sequence[str], options: Options) -> None:
    if 2 <= len(sites) <= MOST_SITES:
        return
    given = flag("site_column", options.site_column) if options.site_column else flag("site_level", options.site_level)
    examples = f" ({some(sites)})" if sites else ""
    remedy = " For a patient or the like, use --group_column." if len(sites) > MOST_SITES else ""
    raise InputError(f"{given} gives {counted(len(sites), 'site')}{examples}, and it takes 2 to {MOST_SITES}.{remedy}")


def _describe(sizes: Mapping[str, int], unknown_count: int) -> str:
    listed = ", ".join(f"{name!r} ({sizes[name]:,})" for name in list(sizes)[:_MOST_LISTED])
    more = f" and {len(sizes) - _MOST_LISTED} more" if len(sizes) > _MOST_LISTED else ""
    unknown = f" That of {counted(unknown_count, 'image')} is unknown, and is inferred." if unknown_count else ""
    return f"Sites: {listed}{more}.{unknown}"
