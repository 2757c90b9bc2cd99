"""Tables of labels as people and their tools write them."""

import json

import numpy as np
import pandas as pd
import pytest
from layouts import fill, labels_of, load, warned, write

from ivvae_tf import InputError
from ivvae_tf.data.tables import file_index, table_files

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
FILES = [f"im{number}.jpg" for number in range(60)]
PETS = ["cat", "dog", "fox"] * 20
IDS = [0, 1, 2] * 20
ONE_HOT = {name: [int(pet == name) for pet in PETS] for name in PETS[:3]}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"), *FILES)


@pytest.fixture
def read(photos, tmp_path):
    """Loads the photos with a table of these columns, after the files' own, or of this text."""

    def loaded(table, name="labels.csv", **options):
        text = table if isinstance(table, str) else pd.DataFrame({"filename": FILES} | table).to_csv(index=False)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load(photos, tmp_path / name, **options)

    return loaded


def in_order(dataset, head=None):
    return list(map(labels_of(dataset, head).get, FILES))


@pytest.mark.parametrize(
    "columns",
    [
        ONE_HOT,
        {f" {name}": np.array(marks, float) for name, marks in ONE_HOT.items()},
        {name: np.array(marks, bool) for name, marks in ONE_HOT.items()},
        {name: [f"{mark:e}" for mark in marks] for name, marks in ONE_HOT.items()},
        ONE_HOT | {"owl": 0},
        ONE_HOT | {"width": range(100, 160), "source": "web"},
    ],
)
def test_one_hot_columns_are_one_head(read, columns):
    loaded = read(columns)
    assert (loaded.value_names, in_order(loaded)) == ({"class": PETS[:3]}, PETS)


@pytest.mark.parametrize("names", ["XYZ", "XY", "YN"])
def test_a_one_hot_column_called_y_is_a_class(read, names):
    expected = [names[row % len(names)] for row in range(60)]
    assert in_order(read({name: [int(own == name) for own in expected] for name in names})) == expected


def test_marks_that_may_be_one_head_or_several_are_asked_about(read):
    columns = {name: ONE_HOT[name] for name in ("cat", "dog")}
    with pytest.raises(InputError, match=r"row 4, has no 1.*--one_hot.*--label_columns=cat,dog"):
        read(columns)
    assert in_order(read(columns, one_hot=True)) == ["cat", "dog", None] * 20
    assert list(read(columns, label_columns=["cat", "dog"]).value_names) == ["cat", "dog"]
    with pytest.raises(InputError, match=r"--label_columns=cat,dog,fox.*'young'"):
        read(ONE_HOT | {"young": [0, 1] * 30})
    assert in_order(read(ONE_HOT | {"young": [0, 1] * 30}, label_columns=list(ONE_HOT))) == PETS


def test_measurements_beside_the_label_are_no_heads(read):
    signs = pd.DataFrame({"Width": [30, 31] * 30, "Height": [28, 29, 33, 40] * 15, "ClassId": IDS, "Path": FILES})
    assert read(signs.to_csv(index=False)).value_names == {"class": ["0", "1", "2"]}
    stems = [file.removesuffix(".jpg") for file in FILES]
    lesions = pd.DataFrame({"image_id": stems, "diagnosis": PETS, "age": [35, 40, 65, 70] * 15, "sex": ["f", "m"] * 30})
    with pytest.raises(InputError, match=r"'diagnosis', 'age', 'sex'.*--label_columns"):
        read(lesions.to_csv(index=False))
    assert in_order(read(lesions.to_csv(index=False), label_columns="diagnosis")) == PETS


@pytest.mark.parametrize(
    ("header", "names", "options"),
    [
        ("split", ("train", "val", "test"), {}),
        ("Usage", ("Training", "Validation", "PublicTest"), {}),
        ("fold", (0, 1, 2), {"split_column": "fold", "split_names": ["0=train", "1=validation", "2=test"]}),
    ],
)
def test_a_split_column_sets_the_splits(read, header, names, options):
    loaded = read({"kind": PETS, header: np.repeat(names, [40, 8, 12])}, **options)
    assert [set(split.paths) for split in loaded.splits.values()] == [{*FILES[:40]}, {*FILES[40:48]}, {*FILES[48:]}]
    assert (in_order(loaded), len(loaded.value_names), loaded.held_out) == (PETS, 1, False)


@pytest.mark.parametrize("header", ["split", "Set"])
def test_an_unknown_split_is_asked_about(read, header):
    with pytest.raises(InputError, match=r"row 3, has 'extra'.*--split_names"):
        read({"kind": PETS, header: ["train", "extra"] * 30})


@pytest.mark.parametrize(
    "columns",
    [
        {"camera": ["a", "b"] * 30, "species": PETS, "site": ["x", "y"] * 30},
        {"night": [0, 1] * 30, "cat": ONE_HOT["cat"]},
        ONE_HOT | {"fox": ["#DIV/0!", *ONE_HOT["fox"][1:]]},
    ],
)
def test_columns_that_only_look_like_heads_are_asked_about(read, columns):
    with pytest.raises(InputError, match="not clear which of the columns"):
        read(columns)


def test_a_list_with_spaces_may_lack_the_header_of_its_names_but_not_its_quotes(read):
    rows = "".join(f"{file}  {1 - 2 * (row % 2)} -1\n" for row, file in enumerate(FILES))
    assert in_order(read(f"60\nSmiling Young\n{rows}", "list.txt", label_columns="Smiling")) == ["1", "-1"] * 30
    with pytest.raises(InputError, match=r"row 2, has more cells.*'ankle', 'boot'"):
        read("im0.jpg shirt\nim1.jpg ankle boot", "list.txt")


def test_a_group_lies_in_one_split(read):
    patients = [f"p{row // 3}" for row in range(60)]
    loaded = read({"label": PETS, "patient": patients}, group_column="patient")
    groups = [{patients[FILES.index(path)] for path in split.paths} for split in loaded.splits.values()]
    assert all(groups)
    assert sum(map(len, groups)) == 20
    leaky = read({"label": PETS, "patient": patients, "split": ["train"] * 49 + ["test"] * 11}, group_column="patient")
    assert "labels from 1 group: 'p16'" in warned(leaky)


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("is_named", [True, False])
def test_names_are_relative_to_their_table(tmp_path, name, is_named):
    fill(tmp_path, "train", "test")
    labels = {"train": ["cat", "dog"] * 2, "test": ["dog", "cat"] * 2}
    for split, own in labels.items():
        frame = pd.DataFrame({"file_name": [f"{number}.png" for number in range(4)], "label": own})
        text = frame.to_csv(index=False) if name.endswith("csv") else frame.to_json(orient="records", lines=True)
        (tmp_path / split / name).write_text(text)
    loaded = load(tmp_path, [tmp_path / split / name for split in labels if is_named])
    assert labels_of(loaded) == {f"{split}/{n}.png": own[n] for split, own in labels.items() for n in range(4)}


def test_label_studio_s_exports_load(tmp_path):
    expected = {"im0.jpg": "cat", "my im1.jpg": "dog", "my im2.jpg": "cat", "im3.jpg": "dog", "im4.jpg": None}
    folder = write(tmp_path / "photos", *expected)
    links = [
        "/data/upload/1/0a1b2c3d-im0.jpg",
        "/data/upload/1/ffffffff-my_im1.jpg",
        "/data/local-files/?d=photos/my%20im2.jpg",
        "s3://bucket/photos/im3.jpg",
        "/data/upload/1/00000000-im4.jpg",
    ]
    short = pd.DataFrame(
        {"annotator": 1, "choice": expected.values(), "id": range(5), "image": links, "lead_time": 2.5}
    )
    short.to_csv(tmp_path / "export.csv", index=False)
    short.to_json(tmp_path / "short.json", orient="records")
    tasks = [
        {"data": {"image": link}, "annotations": [{"result": [{"from_name": "pet", "value": {"choices": [label]}}]}]}
        if label
        else {"data": {"image": link}, "annotations": []}
        for link, label in zip(links, expected.values(), strict=True)
    ]
    (tmp_path / "full.json").write_text(json.dumps(tasks))
    for name in ("export.csv", "short.json", "full.json"):
        assert labels_of(load(folder, tmp_path / name)) == expected


def test_a_workbook_loads_under_a_title_and_its_sheet_can_be_chosen(photos, tmp_path):
    rows = [["Pets, March"], [], ["File Name", "LABEL"], *zip(FILES, IDS, strict=True)]
    rows.insert(9, [])
    with pd.ExcelWriter(book := tmp_path / "labels.xlsx") as writer:
        pd.DataFrame([["Read me", "first"]]).to_excel(writer, sheet_name="Notes")
        pd.DataFrame(rows).to_excel(writer, sheet_name="Pets", header=False, index=False, startcol=1)
    with pytest.raises(InputError, match=r"'Notes', 'Pets'.*--sheet"):
        load(photos, book)
    with pytest.raises(InputError, match="Did you mean 'Pets'"):
        load(photos, book, sheet="Pet")
    assert in_order(load(photos, book, sheet="pets")) == list(map(str, IDS))


@pytest.mark.parametrize("row", ["{} {}", "{}   {} ", "{}\t{}", "{}|{}"])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_a_list_without_a_header_loads(read, row, suffix):
    text = "\n".join(row.format(file.replace(".jpg", suffix), label) for file, label in zip(FILES, IDS, strict=True))
    assert in_order(read(text, "train.txt")) == list(map(str, IDS))


def test_minus_one_is_a_class_only_beside_a_lone_one(read):
    assert in_order(read({"Smiling": [1, -1] * 30})) == ["1", "-1"] * 30
    assert in_order(read({"label": [-1, 0, 1] * 20}, literal_labels=True)) == ["-1", "0", "1"] * 20


@pytest.mark.parametrize("missing", ["-1", "-1.00", "None", "NaN", "#N/A"])
def test_rows_taken_as_unlabelled_are_counted(read, missing):
    loaded = read({"label": [missing, "0", "1.0"] * 20})
    assert in_order(loaded) == [None, "0", "1"] * 20
    assert "in 20 rows, taken as unlabelled" in warned(loaded)


@pytest.fixture
def over_folders(tmp_path):
    def loaded(text, **options):
        (tmp_path / "labels.csv").write_text(text)
        return load(fill(tmp_path / "pets", "cat", "dog", "unlabelled"), tmp_path / "labels.csv", **options)

    return loaded


@pytest.mark.parametrize("header", ["file,label", "path,label,predicted"])
def test_a_table_s_spelling_joins_the_folder_s_class(over_folders, header):
    labels = labels_of(over_folders(f"{header}\nunlabelled/0.png,Cat\nunlabelled/1.png,DOG"))
    assert [list(labels.values()).count(name) for name in ("cat", "dog", None)] == [5, 5, 2]


@pytest.mark.parametrize("label", ["dog", "fox"])
def test_a_table_corrects_a_folder_and_says_so(over_folders, label):
    loaded = over_folders(f"file,label\ncat/0.png,{label}")
    assert [labels_of(loaded)[f"cat/{number}.png"] for number in range(2)] == [label, "cat"]
    assert "corrects 1 label" in warned(loaded)


def test_a_table_that_repeats_some_folder_labels_drops_none(over_folders):
    table = "file,label\ncat/0.png,cat\ndog/0.png,dog"
    assert sum(map(bool, labels_of(over_folders(table)).values())) == 8
    assert sum(map(bool, labels_of(over_folders(table, class_folders="none")).values())) == 2


def test_a_table_of_other_classes_than_the_folders_is_asked_about_where_labels_are_at_stake(over_folders):
    table = "file,label\ncat/0.png,old\ndog/0.png,young"
    with pytest.raises(InputError, match=r"--class_folders=outer.*--class_folders=none"):
        over_folders(table)
    assert over_folders(table, class_folders="outer").value_names == {"class": ["cat", "dog", "old", "young"]}
    whole = "file,label\n" + "".join(f"{pet}/{n}.png,{'ab'[n % 2]}\n" for pet in PETS[:2] for n in range(4))
    assert over_folders(whole).value_names == {"class": ["a", "b"]}


def test_numbered_batches_are_no_classes_and_renamed_folders_are(tmp_path):
    table = pd.DataFrame({"file": ["batch_1/0.png", "batch_2/0.png"], "label": ["old", "young"]})
    assert load(fill(tmp_path / "a", "batch_1", "batch_2"), table).value_names == {"class": ["old", "young"]}
    table = pd.DataFrame([(f"{pet}/{n}.png", pet[::-1]) for pet in PETS[:2] for n in range(4)], columns=list(table))
    assert load(fill(tmp_path / "b", *PETS[:3]), table).value_names == {"class": ["fox", "god", "tac"]}


def test_a_few_empty_cells_clear_labels_but_a_list_to_fill_in_does_not(tmp_path):
    files = [f"{pet}/{n}.png" for pet in PETS[:2] for n in range(10)]
    fill(tmp_path, *PETS[:2], count=10)
    for rows, kept in ((1, 19), (20, 20)):
        loaded = load(tmp_path, pd.DataFrame({"file": files[:rows], "label": ""}))
        assert sum(map(bool, labels_of(loaded).values())) == kept


def test_the_page_s_table_is_read_unasked_and_adds_to_others(tmp_path):
    fill(tmp_path, "cat", "dog", "unlabelled")
    (tmp_path / "labels.csv").write_text("path,label\nunlabelled/0.png,dog\ngone.png,cat\n")
    other = pd.DataFrame({"file": ["unlabelled/1.png"], "label": ["cat"]})
    assert sum(map(bool, labels_of(load(tmp_path)).values())) == 9
    assert sum(map(bool, labels_of(loaded := load(tmp_path, other)).values())) == 10
    assert "1 missing file: 'gone.png'" in warned(loaded)
    assert sum(map(bool, labels_of(load(tmp_path, exclude="labels.csv")).values())) == 8


def test_the_page_s_table_corrects_a_data_set_s_own(tmp_path):
    write(tmp_path, *FILES[:6])
    pd.DataFrame({"file_name": FILES[:6], "label": PETS[:6]}).to_csv(tmp_path / "metadata.csv", index=False)
    (tmp_path / "labels.csv").write_text("path,label\nim0.jpg,dog\n")
    assert in_order(loaded := load(tmp_path))[:6] == ["dog", *PETS[1:6]]
    assert "corrects 1 label of metadata.csv: 'im0.jpg'" in warned(loaded)


@pytest.mark.parametrize(
    ("columns", "split"),
    [
        ({"is_valid": np.arange(60) >= 45}, "validation"),
        ({"IsTest": (np.arange(60) >= 45) * 1}, "test"),
        ({"is_training_image": ["yes"] * 45 + ["no"] * 15}, "test"),
        ({"is_val": False, "is_test": np.arange(60) >= 45}, "test"),
    ],
)
def test_a_column_of_yes_and_no_marks_a_split(read, columns, split):
    assert set(read({"kind": PETS} | columns).splits[split].paths) == set(FILES[45:])


def test_mostly_valid_rows_are_asked_about(read):
    columns = {"label": PETS, "is_valid": np.arange(60) >= 6}
    with pytest.raises(InputError, match="--split_names=True=train,False=ignore"):
        read(columns)
    assert len(labels_of(read(columns, split_column="is_valid", split_names="True=train,False=ignore"))) == 54


@pytest.mark.parametrize("names", [("train.csv", "x_test.csv"), ("train/gt.csv", "Testing/gt.csv")])
def test_a_table_is_the_split_that_it_is_named_after(photos, tmp_path, names):
    table = pd.DataFrame({"file": FILES, "label": PETS})
    for name, rows in zip(names, (table[:45], table[45:]), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rows.to_csv(tmp_path / name, index=False)
    assert set(load(photos, [tmp_path / name for name in names]).test.paths) == set(FILES[45:])
    assert load(photos, tmp_path / names[1]).held_out, "alone, it is all there is to learn from"


def test_a_split_cell_leaves_its_row_out(read):
    loaded = read({"label": PETS, "split": ["train", "train", "test", "Ignore"] * 15})
    assert set(labels_of(loaded)) == set(FILES) - set(FILES[3::4])


@pytest.mark.parametrize("names", [["Crack", "Dent", "None"], ["EU", "AS", "NA"]])
def test_a_word_that_may_be_a_class_or_no_label_is_asked_about(read, names):
    with pytest.raises(InputError, match=f"--literal_labels.*--no_label={names[2]}"):
        read({"label": names * 20})
    assert in_order(read({"label": names * 20}, literal_labels=True)) == names * 20
    assert in_order(read({"label": names * 20}, no_label=names[2])) == [*names[:2], None] * 20


def test_an_id_finds_its_file_without_the_zeros(tmp_path):
    write(tmp_path, *(f"{number:03}.bmp" for number in range(12)))
    loaded = load(tmp_path, pd.DataFrame({"id": range(12), "label": PETS[:12]}))
    assert labels_of(loaded) == {f"{number:03}.bmp": PETS[number] for number in range(12)}


def test_the_exports_of_cvat_and_fiftyone_and_a_parquet_table_load(read, photos, tmp_path):
    pairs = list(zip(FILES, PETS, strict=True))
    tags = "".join(f'<image name="{file}"><tag label="{pet}"/></image>' for file, pet in pairs)
    assert in_order(read(f"<annotations><meta/>{tags}</annotations>", "a.xml")) == PETS
    with pytest.raises(InputError, match="not boxes"):
        read(f"<annotations>{tags.replace('tag', 'box')}</annotations>", "a.xml")
    by_id = {"classes": PETS[:3], "labels": {file[:-4]: PETS.index(pet) for file, pet in pairs}}
    by_name = {"classes": None, "labels": {file[:-4]: {"label": pet, "confidence": 1} for file, pet in pairs}}
    for content in (by_id, by_name):
        assert in_order(read(json.dumps(content), "labels.json")) == PETS
    pd.DataFrame(pairs, columns=["file", "label"]).to_parquet(tmp_path / "a.parquet")
    assert in_order(load(photos, tmp_path / "a.parquet")) == PETS


@pytest.mark.parametrize("depth", [2, 900, 5000])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_nested_label_is_refused(read, depth, name):
    record = f'{{"file": "im0.jpg", "label": {"[" * depth}"cat"{"]" * depth}}}'
    with pytest.raises(InputError, match=r"within (a list|lists)|not JSON that can be read"):
        read(record if name.endswith("l") else f"[{record}]", name)


def test_a_workbook_that_cannot_give_its_labels_says_why(photos, tmp_path, monkeypatch):
    pd.DataFrame({"file": FILES, "label": PETS, "note": "=1+1"}).to_excel(book := tmp_path / "a.xlsx", index=False)
    assert in_order(load(photos, book)) == PETS
    pd.DataFrame({"file": FILES, "label": '=LOWER("Cat")'}).to_excel(book, index=False)
    with pytest.raises(InputError, match=r"row 2, has in 'label' a formula whose result is not stored"):
        load(photos, book)
    monkeypatch.setattr("openpyxl.load_workbook", lambda *_, **__: int(None))
    with pytest.raises(InputError, match="not a workbook that can be read"):
        load(photos, book)


@pytest.mark.parametrize("slip", ["sandal.", "\uff53\uff41\uff4e\uff44\uff41\uff4c", "sandals", "sandel"])
def test_a_rare_near_twin_is_named(read, slip):
    assert f"{slip!r} has 1 image and 'sandal' has 29" in warned(
        read({"label": [slip, *(["boot", "sandal"] * 30)[:59]]})
    )


@pytest.mark.parametrize("angles", [np.arange(60) * 6, np.linspace(0, 3, 60)])
def test_a_column_of_measurements_points_to_factors(read, angles):
    with pytest.raises(InputError, match=r"'angle'.*--factors"):
        read({"angle": angles})


@pytest.mark.parametrize("tags", ["cat|dog", "cat;dog", "cat, dog", "['cat', 'dog']"])
def test_several_tags_in_a_cell_are_refused(read, tags):
    with pytest.raises(InputError, match="several tags"):
        read({"label": ["cat", "dog", tags] * 20})


def test_tags_parted_by_spaces_are_refused_but_names_with_spaces_are_not(read):
    with pytest.raises(InputError, match="several tags"):
        read(
            {
                "tags": [
                    "clear primary",
                    "haze primary",
                    "cloudy",
                    "clear primary water",
                    "haze primary water",
                    "clear water",
                ]
                * 10
            }
        )
    names = ["boot", "ankle boot", "tench, Tinca tinca", "red wine", "white wine"] * 12
    assert in_order(read({"label": names})) == names


@pytest.mark.parametrize("table", ["file,label\n", {"label": ""}])
def test_a_table_without_labels_is_named(read, table):
    with pytest.raises(InputError, match=r"labels\.csv holds no label") as refusal:
        read(table)
    assert "--labels" not in str(refusal.value)


def test_an_early_mistake_in_a_long_table_is_found_without_reading_the_rest(read, monkeypatch):
    cleaned, clean = [], table_files._clean
    monkeypatch.setattr(table_files, "_clean", lambda cell: cleaned.append(cell) or clean(cell))
    with pytest.raises(InputError, match=r"row 2, names 'lost\.jpg'"):
        read("file,label\nlost.jpg,cat\n" + "im1.jpg,dog\n" * 100_000)
    assert len(cleaned) < 10_000


def test_one_name_in_many_folders_is_looked_up_once_a_row(tmp_path, monkeypatch):
    compared, fit = [], file_index._fit
    monkeypatch.setattr(file_index, "_fit", lambda *paths: compared.append(paths) or fit(*paths))
    paths = [f"case{number}/scan.png" for number in range(300)]
    index = file_index.FileIndex(tmp_path, paths)
    assert [index.rows_of(f"/old/disk/{path}") for path in paths] == [[row] for row in range(300)]
    assert len(compared) == 300
