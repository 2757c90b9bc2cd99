"""Gives a user's images their final splits, and says what that decided."""

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import checks, splits
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.grouping import find_groups
from ivvae_tf.data.images import image_files
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.named_classes import add_named_classes, name_clusters
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import NAMES, TEST, TRAIN, VALIDATION
from ivvae_tf.data.table import ImageTable
from ivvae_tf.data.tables.page_table import is_edited_by_page
from ivvae_tf.data.tables.table_files import PAGE_NAME

# Look-alikes are sometimes taken for related images, so a few say nothing.
_MAX_RELATED_SHARE = 0.15


def assign_splits(table: ImageTable, options: Options, earlier_splits: np.ndarray | None = None) -> ImageTable:
    """The table with its final splits, sorted by them.

    Args:
        table: with the splits that its source gave.
        options: those of the reading.
        earlier_splits: for each image, the `splits.EarlierSplit` that it is to keep; [N].
    """
    table = add_named_classes(table, options.class_names)
    if table.info.is_users_own:
        try:
            table = _hold_out(table, options, earlier_splits)
        except InputError as error:
            if not table.info.skipped:
                raise
            raise InputError(f"{error}\n{image_files.describe_skipped(table.info.skipped)}") from error
    return name_clusters(table, options).sorted_by_split()


def _hold_out(given: ImageTable, options: Options, earlier_splits: np.ndarray | None) -> ImageTable:
    findings = Findings()
    findings.add(given.info.findings)
    checks.check_images(given.images, given.split, given.is_labelled, findings)
    if not options.allow_unlabelled:
        checks.check_labels(given.factors, given.split, given.info.value_names, options, findings)

    given = find_groups(given, options)
    findings.notices += [notice for notice in given.info.findings.notices if notice not in findings.notices]
    assert given.duplicates is not None
    # A group draws by its lowest digest, which a redrawing that joins it must not change.
    real_digests = np.where(given.is_real[:, None], given.digests, 255)
    inputs = splits.SplitInputs(
        given=given.split,
        # A redrawing's label must not draw its group into the test split.
        labels=np.where(given.is_real[:, None], given.labels, UNLABELLED),
        duplicates=given.duplicates,
        groups=given.fold_groups,
        draws=splits.group_draws(given.fold_groups, real_digests, given.group_names),
        earlier_splits=np.full(len(given), splits.EarlierSplit.UNKNOWN) if earlier_splits is None else earlier_splits,
    )
    division = splits.divide(inputs, options.holdout, stratified=not _is_labelled_on_the_page(given, options))
    is_unused = division.unscored | (~given.is_real & (division.held_out | (division.split != TRAIN)))
    factors = {head: np.where(is_unused, UNLABELLED, ids) for head, ids in given.factors.items()}
    table = given.replace(split=division.split, held_out=division.held_out, factors=factors)

    _note_duplicates(given, table, findings)
    _note_conflicts(given, findings)
    _note_holdout(given, table, division, options.holdout, findings)
    _note_groups(table, findings)
    return table.with_info(held_out=division.is_made, findings=findings)


def _is_labelled_on_the_page(table: ImageTable, options: Options) -> bool:
    """The page has told the user which labels are learnt from and which measure the error, so none may move."""
    own_table = [table.info.folder / PAGE_NAME] if table.info.folder else []
    return options.allow_unlabelled or any(map(is_edited_by_page, [*options.labels, *own_table]))


def _of_head(table: ImageTable, head: str) -> str:
    return f" of {head!r}" if len(table.factors) > 1 else ""


def _note_duplicates(given: ImageTable, table: ImageTable, findings: Findings) -> None:
    """Names the duplicates that have left the split that they were given."""
    duplicates = given.duplicates
    assert duplicates is not None
    in_training = duplicates[given.split == TRAIN]
    repeated = len(in_training) - len(np.unique(in_training))
    findings.duplicates["train"] = repeated
    if repeated:
        findings.notices.append(
            f"Copies of another training image: {repeated:,}. Copies lie on one side of each split."
        )
    for split in (VALIDATION, TEST):
        name = NAMES[split]
        is_given = given.split == split
        rows = np.flatnonzero(is_given & np.isin(duplicates, duplicates[given.split < split]))
        findings.duplicates[name] = len(rows)
        if len(rows):
            verb = "are" if len(rows) > 1 else "is"
            elsewhere = "training" if (table.split[rows] == TRAIN).all() else "training or validation"
            findings.warnings.append(
                f"Of {counted(is_given.sum(), f'{name} image')}, {len(rows):,} {verb} also in {elsewhere}: "
                f"{some(given.names[rows], 10)}. Such copies would flatter the {name} scores, which leave them out."
            )


def _note_conflicts(given: ImageTable, findings: Findings) -> None:
    """Names the duplicates whose labels differ."""
    duplicates = given.duplicates
    assert duplicates is not None
    for head, class_ids in given.factors.items():
        rows = np.flatnonzero(class_ids >= 0)
        rows = rows[np.argsort(duplicates[rows], kind="stable")]
        first, second = rows[:-1], rows[1:]
        differ = (duplicates[first] == duplicates[second]) & (class_ids[first] != class_ids[second])
        if not differ.any():
            continue
        names = given.info.value_names[head]
        examples = []
        for pair in np.column_stack([first, second])[differ][:5]:
            examples.append(" but ".join(f"{given.names[row]!r} is {names[class_ids[row]]!r}" for row in pair))
        count = counted(len(np.unique(duplicates[second][differ])), "image")
        findings.warnings.append(
            f"Copies of {count} have labels{_of_head(given, head)} that conflict: {'; '.join(examples)}. Correct those."
        )


def _note_holdout(
    given: ImageTable, table: ImageTable, division: splits.Division, holdout: float, findings: Findings
) -> None:
    is_labelled = table.is_labelled
    if not is_labelled.any():
        return
    unlabelled_tests = int(np.sum((given.split == TEST) & ~is_labelled & ~division.unscored))
    if unlabelled_tests:
        findings.notices.append(
            f"The test split has {counted(unlabelled_tests, 'image')} with no label, which training uses."
        )
    for head, class_ids in table.factors.items():
        on_training_side = class_ids[table.learnable]
        is_borrowed = division.borrowed & (class_ids >= 0) & ~np.isin(class_ids, on_training_side)
        if is_borrowed.any():
            classes = [table.info.value_names[head][class_id] for class_id in np.unique(class_ids[is_borrowed])]
            findings.warnings.append(
                f"Training borrows {counted(is_borrowed.sum(), 'label')} from the held-out side, where all the labels "
                f"of a class{_of_head(table, head)} lie ({some(classes)}). They go back once the class has a label on "
                "the training side."
            )
    if not table.is_test.any():
        findings.notices.append("No image is held out, so the scores of the drawings are of training images.")
    if holdout and not is_labelled[table.is_test].any():
        findings.warnings.append("No label lies on the held-out side, so no error is measured. Label more images.")


def _note_related_test_images(table: ImageTable, findings: Findings) -> None:
    """A test split that the user gives stays as it is, though it may show what training has seen."""
    is_tested = table.is_test & table.is_labelled
    is_related = is_tested & np.isin(table.fold_groups, table.fold_groups[table.is_labelled & (table.split == TRAIN)])
    if is_related.sum() > _MAX_RELATED_SHARE * is_tested.sum():
        findings.warnings.append(
            f"Of {counted(is_tested.sum(), 'labelled test image')}, {is_related.sum():,} are related to a labelled "
            f"training image: {some(table.names[is_related], 3)}. If they show the same object, that is data leakage, "
            "and new objects will get more errors. For a split by group, pool the splits with --split_names=test=train."
        )


def _note_groups(table: ImageTable, findings: Findings) -> None:
    if table.group_names is None:
        _note_related_test_images(table, findings)
        return
    is_labelled = table.is_labelled
    trained = set(table.group_names[is_labelled & (table.split == TRAIN)]) - {""}
    tested = set(table.group_names[is_labelled & table.is_test]) - {""}
    findings.notices.append(
        f"Labels come from {counted(len(trained), 'group')} in training and {len(tested):,} in test."
    )
    both = trained & tested
    if both:
        findings.warnings.append(
            f"Both training and test have labels from {counted(len(both), 'group')}: {some(sorted(both))}. "
            "That flatters the test scores."
        )
