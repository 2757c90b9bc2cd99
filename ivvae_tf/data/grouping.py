"""Fills in a table's near-duplicates and its groups of related images."""

import dataclasses

import numpy as np

from ivvae_tf.data.findings import Findings, counted
from ivvae_tf.data.images.provenance import read_mark
from ivvae_tf.data.options import Options
from ivvae_tf.data.related.duplicates import find_duplicates
from ivvae_tf.data.related.groups import find_related, groups_by_pattern, merge_groups
from ivvae_tf.data.table import ImageTable


def find_groups(table: ImageTable, options: Options) -> ImageTable:
    """With `duplicates` and `groups`. Where the user states an image's group, no other is inferred for it."""
    if table.thumbnails is None or table.groups is not None:
        return table
    findings = Findings()
    findings.add(table.info.findings)
    rows = np.arange(len(table))
    is_redrawn, source_rows = _find_redrawings(table)
    # A redrawing that left its photo as it was must not cost that photo its label.
    duplicates = merge_groups(np.where(is_redrawn, len(table) + rows, find_duplicates(table.thumbnails)))

    thumbnails = table.thumbnails
    table = table.replace(group_names=_stated_groups(table, options))
    groupings = [duplicates, source_rows]
    is_stated = np.zeros(len(table), bool)
    if table.group_names is not None:
        groupings.append(table.group_names)
        is_stated = table.group_names != ""
    if not is_stated.all():
        related = find_related(thumbnails, duplicates, table.names.tolist(), table.labels)
        groupings.append(np.where(is_stated, len(table) + rows, related.groups))
        findings.notices += related.notices
    if is_redrawn.any():
        findings.notices.append(
            f"{counted(is_redrawn.sum(), 'file')} came from redrawing. Such a file shares its source's split, and is "
            "never tested on."
        )
    return dataclasses.replace(
        table.with_info(findings=findings),
        duplicates=duplicates,
        groups=merge_groups(*groupings),
        redrawn=is_redrawn if is_redrawn.any() else None,
        split=table.split[source_rows],
        held_out=table.held_out[source_rows],
    )


def _stated_groups(table: ImageTable, options: Options) -> np.ndarray | None:
    """The names [N] from `group_column`, or where that gives none from `group_pattern`."""
    if not options.group_pattern:
        return table.group_names
    by_pattern = groups_by_pattern(table.names.tolist(), options.group_pattern).astype(object)
    if table.group_names is None:
        return by_pattern
    return np.where(table.group_names != "", table.group_names, by_pattern)


def _find_redrawings(table: ImageTable) -> tuple[np.ndarray, np.ndarray]:
    """Bool [N] of the pictures that this package wrote, and each image's source's row, or for want of one its own."""
    is_redrawn = np.zeros(len(table), bool)
    source_rows = np.arange(len(table))
    if table.info.folder is None:
        return is_redrawn, source_rows
    row_of_digest = {digest.tobytes().hex(): row for row, digest in enumerate(table.digests)}
    for row, name in enumerate(table.names):
        mark = read_mark(table.info.folder / name) if name.lower().endswith(".png") else None
        if mark is not None:
            is_redrawn[row] = True
            source_rows[row] = row_of_digest.get(mark.source_digest, row)
    return is_redrawn, source_rows
