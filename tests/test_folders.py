import io
import itertools
import unicodedata

import numpy as np
import pytest
from helpers import read_csv, toy_images, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ivvae_tf import InputError, data
from ivvae_tf.core import files
from ivvae_tf.data.images import image_files
from ivvae_tf.data.tables import label_table
from ivvae_tf.serving import image_bytes

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
PHOTO = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype=np.uint8)).resize((40, 24))
)


def labels_by_path(dataset):
    return {
        path: [names[ids[row]] if ids[row] >= 0 else None for names, ids in zip(*pairs, strict=True)]
        for split in dataset.splits.values()
        for pairs in [(dataset.value_names.values(), split.factors.values())]
        for row, path in enumerate(split.paths)
    }


def write_images(folder, *paths):
    for shade, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (6, 6), 20 * shade).save(folder / path)
    return folder


def test_subfolders_give_labels_and_splits_and_hidden_files_are_ignored(tmp_path):
    expected = {
        "train/cat/a.png": "cat",
        "train/cat/deep/b.JPG": "cat",
        "train/dog/c.webp": "dog",
        "train/Unlabeled/d.bmp": None,
        "unlabelled/e.tiff": None,
        "f.png": None,
        "val/cat/g.png": "cat",
        "test/dog/h.png": "dog",
    }
    write_images(tmp_path, *expected, "train/cat/.hidden.png", "__MACOSX/x.png", ".git/y.png")
    (tmp_path / "train" / "Thumbs.db").write_text("x")
    loaded = data.load(tmp_path)
    assert labels_by_path(loaded) == {path: [label] for path, label in expected.items()}
    assert (list(loaded.validation.paths), list(loaded.test.paths)) == (["val/cat/g.png"], ["test/dog/h.png"])
    assert not loaded.held_out


def test_without_a_test_split_each_class_holds_labels_out(tmp_path):
    loaded = data.load(write_folder(tmp_path, 150, 120))
    assert set(loaded.test.labels) == {0, 1, 2}
    assert loaded.held_out
    assert not set(loaded.test.paths) & set(loaded.train.paths)
    assert (loaded.validation.labels == -1).all()


def test_broken_files_are_named_counted_and_skipped(tmp_path):
    write_folder(tmp_path, 12, 12)
    (tmp_path / "top" / "empty.png").touch()
    (tmp_path / "top" / "text.jpg").write_text("not found")
    Image.fromarray(PHOTO).save(cut := tmp_path / "top" / "cut.png")
    cut.write_bytes(cut.read_bytes()[:200])
    with pytest.warns(UserWarning, match=r"(?s)3 files.*cut\.png.*empty\.png is empty.*text\.jpg"):
        loaded = data.load(tmp_path)
    assert (len(labels_by_path(loaded)), len(loaded.skipped)) == (12, 3)


def saved(image, form, **options):
    content = io.BytesIO()
    image.save(content, form, **options)
    return content.getvalue()


def turned(orientation, form, byte_order):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = byte_order, orientation
    return saved(Image.fromarray(PHOTO), form, exif=exif)


def test_files_read_as_a_viewer_shows_them(tmp_path):
    def read(content):
        (tmp_path / "lies.jpg").write_bytes(content)
        return image_files.read(tmp_path / "lies.jpg")

    assert (read(saved(Image.new("RGBA", (2, 2), (0, 0, 255, 0)), "PNG")) == 255).all()
    assert (read(saved(Image.fromarray(np.full((2, 2), 0x8000, np.uint16)), "TIFF")) == 128).all()
    assert (read(saved(Image.new("RGB", (2, 2), "red").convert("P"), "BMP")) == (255, 0, 0)).all()
    np.testing.assert_array_equal(read(turned(6, "PNG", "<")), np.rot90(PHOTO, -1))


@pytest.mark.parametrize(
    "content",
    [
        *(turned(orientation, "JPEG", "<>"[orientation % 2]) for orientation in range(1, 9)),
        turned(8, "PNG", ">"),
        saved(Image.fromarray(PHOTO[..., 0]), "JPEG", progressive=True),
        saved(Image.fromarray(np.dstack([PHOTO, PHOTO[..., 0]])), "PNG"),
        saved(Image.fromarray(PHOTO[..., :2]), "PNG"),
        saved(Image.fromarray(PHOTO).quantize(8), "PNG", transparency=2),
        saved(Image.fromarray(PHOTO).quantize(4), "PNG"),
        saved(Image.fromarray(PHOTO[..., 0].astype(np.uint16) * 250), "PNG"),
        saved(Image.fromarray(PHOTO[..., 0] > 128), "PNG"),
    ],
    ids=itertools.count(),
)
def test_the_served_graph_decodes_the_same_pixels(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    np.testing.assert_array_equal(image_bytes.decode(content), image_files.read(tmp_path / "file"))


def test_limits_are_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="80,000,000 pixels"):
        image_files.read(tmp_path / "huge.png")
    np.savez(tmp_path / "many.npz", x_train=np.full((1001, 2, 2), 9, np.uint8), y_train=np.arange(1001))
    with pytest.raises(InputError, match="limit is 1,000 classes"):
        data.load(tmp_path / "many.npz")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    names = ["a/1.png", "a/2.png", "b/1.png", unicodedata.normalize("NFD", "b/é.png"), "c.png", "d.png", "e.png"]
    return write_images(tmp_path_factory.mktemp("tree"), *names)


def load_with(tree, content, **options):
    table = tree.parent / f"{tree.name}.csv"
    table.write_bytes(content.encode() if isinstance(content, str) else content)
    return data.load(tree, labels=table, **options)


CLEAN = "file,label\na/1.png,cat\nb/1.png,dög\nb/é.png,cat\nc.png,\n"


@pytest.mark.parametrize(
    "untidy",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace(",", " , ").replace("\n", " \n"),
        CLEAN.replace("file,label", "File Name,LABEL"),
        "Labels of March,\n,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(".png", ""),
        CLEAN.partition("\n")[2],
        CLEAN + "a/1.png,cat",
    ],
)
def test_an_untidy_table_gives_the_clean_ones_result(tree, untidy):
    clean = labels_by_path(load_with(tree, CLEAN))
    assert [label for (label,) in (clean[path] for path in sorted(clean))] == ["cat", None, "dög", "cat", *[None] * 3]
    assert labels_by_path(load_with(tree, untidy)) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "z.png,cat", "row 6, names 'z.png'"),
        (CLEAN + ",cat", "row 6, names no file"),
        (CLEAN + "a/1.png,dög", "row 6, labels a/1.png .* row 2"),
        (CLEAN + "d.png,Cat", "row 6, .* letter case"),
        (CLEAN + "1.png,cat", "row 6, .* fits both"),
        (CLEAN.encode("cp1252"), "row 3, is not UTF-8"),
        (CLEAN.encode("utf-16"), "row 1, is not UTF-8"),
        ("file,kind,note\nc.png,cat,x\nd.png,dog,y", "--label_columns"),
    ],
)
def test_an_unclear_table_is_refused_with_its_row(tree, content, message):
    with pytest.raises(InputError, match=message):
        load_with(tree, content)


def test_label_columns_become_heads(tree):
    table = "photo,Kind,Colour,note\nc.png,cat,,x\nd.png,dog,red,y\ne.png,,blue,z"
    loaded = load_with(tree, table, label_columns=["kind", "colour"], holdout=0)
    assert loaded.table.info.head_factors == {"kind": "kind", "colour": "colour"}
    assert [labels_by_path(loaded)[name] for name in ("c.png", "e.png")] == [["cat", None], [None, "blue"]]


@given(st.text("=+-@,;\"'aé", min_size=1, max_size=5))
def test_any_name_is_written_as_text_and_read_back(tmp_path_factory, name):
    table = tmp_path_factory.mktemp("table") / "t.csv"
    files.write_csv(table, [{"path": f"{name}.png", "label": f"{name}x"}])
    assert not any(cell.startswith(tuple("=+-@")) for cell in read_csv(table)[0].values())
    (row,) = label_table.read(table).rows
    assert (row.file, row.labels) == (f"{name}.png", {"label": f"{name}x"})


def test_both_npz_layouts_give_one_dataset_and_nothing_is_unpickled(tmp_path):
    images, labels = toy_images(30)
    np.savez(tmp_path / "k.npz", x_train=images, y_train=labels, x_test=255 - images[:6], y_test=labels[:6])
    columns = {"train_labels": labels[:, None], "test_labels": labels[:6, None]}
    np.savez(tmp_path / "m.npz", train_images=images, test_images=255 - images[:6], **columns)
    loaded = data.load(tmp_path / "k.npz")
    assert loaded.digest == data.load(tmp_path / "m.npz").digest
    assert loaded.test.labels.tolist() == labels[:6].tolist()
    np.savez(tmp_path / "p.npz", x_train=images, y_train=labels.astype(object))
    with pytest.raises(InputError, match="plain arrays"):
        data.load(tmp_path / "p.npz")
