"""Folders of images, labelled by their arrangement, by tables among them, or by their names."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np

from keras_resnet.console import leave_out, log
from keras_resnet.data.sources import columns
from keras_resnet.data.sources.layouts import Layout, read_layout
from keras_resnet.data.sources.listing import FOLDER, NONE, Listing, Options, by_split
from keras_resnet.data.sources.locating import Locator
from keras_resnet.data.sources.split_names import ALL, HELD_OUT, TRAIN, split_in
from keras_resnet.data.sources.tables import Table, is_table, labelled_by, read_table
from keras_resnet.data.sources.tree import Folder, below, class_name, files_under, split_suffix
from keras_resnet.errors import InputError, some
from keras_resnet.tasks.labels import Labels, in_natural_order

MOST_TABLES = 60  # At one depth. More are notes on each class or image.
NOT_LABELS = re.compile("submission|licen[cs]e|readme|credit|attribution|copyright|citation", re.IGNORECASE)
OR_FOLDERS = " If the folders are the classes, pass --label=folder."


def open_folder(tree: Folder, options: Options) -> Listing:
    tables, faults = _tables_in(tree, options)
    label = () if options.label == (FOLDER,) else options.label
    try:
        layout = read_layout(tree, options)
    except InputError:
        if not any(label or columns.candidates(table.sheet) for table in tables):
            raise
        layout = None
    if layout and options.label == (FOLDER,):
        options = dataclasses.replace(options, label=())
    elif layout is None or label or not layout.source or _tables_have_the_labels(layout, tables, options):
        if faults:
            raise faults[0]
        return _by_tables(tree, tables, options, OR_FOLDERS if layout and layout.source == "folders" else "")
    for fault in faults:
        log.warning("Not used: %s", fault)
    return _by_layout(tree, layout, tables, options)


def _tables_in(tree: Folder, options: Options) -> tuple[list[Table], list[InputError]]:
    """Those that list some of the images, and why others cannot be read."""
    locator, tables, faults = Locator(tree.path, tree), [], []
    for level in tree.levels():
        paths = [path for folder in level for path in folder.others if is_table(path)]
        if len(paths) > MOST_TABLES:
            break
        for path in paths:
            stem = Path(path).stem
            if NOT_LABELS.search(stem) or (not options.is_split(stem) and locator.matches(stem)):
                continue  # Placeholders, documents, or notes on one image.
            try:
                table = read_table(path, locator, options, _split_of(tree, path, options))
            except InputError as fault:
                if not path.lower().endswith(".txt") or options.is_split(stem):  # Others may be prose.
                    faults.append(fault)
                continue
            if table and _lists_images(table):
                tables.append(table)
    return tables, faults


def _lists_images(table: Table) -> bool:
    """Rather than numbers, some of which happen to be files' names."""
    found = len(set(table.files[table.is_found].tolist()))
    is_sure = any(split_suffix(text)[1] or not text.isdecimal() for text in table.written[table.is_found][:10])
    return found > 0 if is_sure else 2 * found > len(table.files) and (table.sheet.has_header or found > 1)


def _split_of(tree: Folder, table: str, options: Options) -> str:
    return options.split_along([Path(table).stem, *below(tree.path, table).split(os.sep)[:-1]]) or ALL


def _tables_have_the_labels(layout: Layout, tables: list[Table], options: Options) -> bool:
    """Whether they take precedence over the layout's. Where that is not clear, the user is asked."""
    label_of = dict(zip(layout.files, layout.labels, strict=True)) if tables else {}
    for table in tables:
        table = table.take(np.flatnonzero([bool(label_of.get(path)) for path in table.files]))
        if len(table.files) < 2:
            continue
        own, sheet = [label_of[path] for path in table.files], table.sheet
        if len(set(own)) == 1 < len(layout.classes) and not sheet.has_header:  # Notes on one class, such as boxes.
            continue
        targets = columns.evident_targets(sheet.without(columns.group_column(sheet, options)), options)
        readings = [targets] if targets else [[name] for name in columns.candidates(sheet)]
        readings = [names for names in readings if not columns.is_free_text(sheet, names[0])]
        if not readings or any(_agree(own, [sheet.columns[name] for name in names]) for names in readings):
            continue
        if layout.may_be_storage and (targets or len(set(own)) == len(layout.classes)):
            return True
        if targets and not layout.classes <= set(options.classes):
            raise InputError(
                f"{sheet.source} labels the images otherwise than their {layout.source} do. "
                f"Pass --label={','.join(targets)} for the table's labels, or --label=folder for the folders'."
            )
    return False


def _agree(labels: list[str], cells: list[np.ndarray]) -> bool:
    values = [class_name(";".join(row)) for row in zip(*cells, strict=True)]
    return values == labels if set(values) & set(labels) == set(values) else columns.are_one_to_one(labels, values)


def _by_tables(tree: Folder, tables: list[Table], options: Options, hint: str) -> Listing:
    def has_labels(table: Table) -> bool:
        if options.label:
            return set(options.label) <= table.sheet.columns.keys()
        return any(len(set(cells.tolist())) > 1 for cells in table.sheet.columns.values())

    chosen = list(filter(has_labels, tables)) or tables[:1]
    if not chosen:
        raise InputError(
            f"{tree.path} has no images in class folders, and no table that labels them. Arrange them as "
            f"{os.path.join(tree.path, 'CLASS', 'photo.jpg')}, or list them in a CSV file of path,label."
        )
    name_of = {table: _split_of(tree, table.sheet.source, options) for table in tables}
    if train := next((table for table in chosen if options.is_training(name_of[table])), None):
        targets = set(options.label or columns.evident_targets(train.sheet, options) or train.sheet.columns)
        few = [table for table in tables if len(table.files) < columns.FEWEST_TO_TELL]  # They may have one label.
        chosen = [
            t for t in dict.fromkeys([train, *chosen, *few]) if name_of[t] != ALL and targets & {*t.sheet.columns}
        ]
    elif len(chosen) > 1:
        chosen = [table for table in chosen if columns.evident_targets(table.sheet, options)] or chosen
    splits = [name_of[table] for table in chosen]
    listed: dict[tuple[str, str], str] = {}
    for table, split in zip(chosen, splits, strict=True):
        for path in table.files[table.is_found]:
            if (first := listed.setdefault((split, path), table.sheet.source)) != table.sheet.source:
                raise InputError(
                    f"Both {first} and {table.sheet.source} list {path}. Name one of these tables as --data, "
                    "or its column with --label."
                )
    listing = labelled_by(chosen, splits, tree.path, options, hint)
    log.info("The labels are from %s.", some([table.sheet.source for table in chosen]))
    _mention_the_rest(tree, {path for _, path in listed}, "that no table labels", chosen)
    return listing


def _by_layout(tree: Folder, layout: Layout, tables: list[Table], options: Options) -> Listing:
    """Tables may still give the splits, the groups, and the labels of a flat held-out folder."""
    row_of = {path: row for row, path in enumerate(layout.files)} if tables else {}
    tables = [table.take(np.flatnonzero([path in row_of for path in table.files])) for table in tables]
    placed = [(t, np.array([row_of[path] for path in t.files])) for t in tables if len(t.files)]
    labels, groups, used = layout.labels.copy(), layout.groups.copy(), []
    for table, rows in placed:
        if not any(layout.labels[rows]) and (found := _classes_in(table, layout, placed, options)):
            labels[rows] = found
            used.append(table)
    grouping = [(t, rows, name) for t, rows in placed if (name := columns.group_column(t.sheet, options))]
    for table, rows, name in grouping:
        if options.group or not columns.are_one_to_one(labels[rows].tolist(), table.sheet.columns[name].tolist()):
            groups[rows] = columns.groups_in(table.sheet, name)
            used.append(table)
    if options.group not in (None, NONE) and not any(groups):
        raise InputError(f"No table in {tree.path} has a column {options.group}. Name another, or pass --group=folder.")

    rows, splits = np.arange(len(labels)), layout.splits
    if set(splits.tolist()) == {ALL} and not options.pools_splits and (lists := _split_lists(tree, placed, options)):
        used += [table for table, _, _ in lists]
        rows, splits = (np.concatenate([entry[column] for entry in lists]) for column in (1, 2))
    if layout.source != "folders":
        log.info("The labels are from the %s, such as %s in %s.", layout.source, labels[rows[0]], layout.files[rows[0]])
    if used:
        log.info("Also read: %s.", some(list(dict.fromkeys(table.sheet.source for table in used))))
    files = layout.files[rows]
    _mention_the_rest(tree, set(files.tolist()) if len(files) != tree.count else None, "in no class or split", used)
    named = Labels(labels[rows, np.newaxis], ("label",), files.item, in_natural_order(set(labels.tolist()) - {""}))
    parts = by_split(
        lambda some_rows: files_under(tree.path, files[some_rows]),
        named,
        splits,
        groups[rows] if any(groups) else None,
        options,
    )
    return Listing(parts)


def _classes_in(table: Table, layout: Layout, placed: list[tuple[Table, np.ndarray]], options: Options) -> list[str]:
    """From a column whose values are the classes, or which stands for them in another table."""
    spelled = {str(int(name)) if name.isdecimal() else name: name for name in layout.classes}
    spelled |= {name: name for name in layout.classes}
    targets = columns.evident_targets(table.sheet, options)
    if len(targets) > 1 and set(targets) <= layout.classes:
        flags = columns.labels_in(table.sheet, targets).cells == "1"
        return [targets[row.argmax()] if row.sum() == 1 else "" for row in flags]
    for name in targets or table.sheet.columns:
        meaning = dict(spelled)
        for other, rows in placed:
            if name in other.sheet.columns and all(layout.labels[rows]):
                pairs = other.sheet.columns[name].tolist(), layout.labels[rows].tolist()
                meaning |= dict(zip(*pairs, strict=True)) if columns.are_one_to_one(*pairs) else {}
        values = list(map(class_name, table.sheet.columns[name]))
        if 2 * sum(value in meaning for value in values) > len(values):
            return [meaning.get(value, value) for value in values]
    return []


def _split_lists(
    tree: Folder, placed: list[tuple[Table, np.ndarray]], options: Options
) -> list[tuple[Table, np.ndarray, np.ndarray]]:
    """Each table that gives splits, with its rows and their splits. Empty unless there are both kinds."""
    found = [(table, rows, table.splits) for table, rows in placed if table.splits is not None][:1]
    if not found:
        named = [(table, rows, _split_of(tree, table.sheet.source, options)) for table, rows in placed]
        found = [(table, rows, np.full(len(rows), name, object)) for table, rows, name in named if name != ALL]
    words = {split_in(name) for _, _, splits in found for name in set(splits.tolist())}
    return found if options.named_splits or (TRAIN in words and words & set(HELD_OUT)) else []


def _mention_the_rest(tree: Folder, used: set[str] | None, reason: str, tables: list[Table]) -> None:
    if used is not None:
        leave_out(f"images {reason}", [path for path in tree.all_images() if path not in used])
    bare = (inner for level in tree.levels() for folder in level if folder.count for inner in folder.bare)
    leave_out("folders with no images", [folder.path for folder in bare if not folder.others and not folder.bare])
    read = {table.sheet.source for table in tables}
    leave_out("files that are not images", [path for path in tree.all_others() if path not in read])
