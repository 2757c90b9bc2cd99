"""What the page saves is what a later start and `train` read."""

import shutil

import pytest
from playwright.sync_api import expect
from test_labelling_page import COLOURS, Person, as_train_reads, class_names, opened, serving, write_tints

from ivvae_tf import data

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.findings.DataWarning")


def counts(person):
    return {entry["name"]: entry["count"] for entry in person.page.summary()["classes"]}


def test_classes_that_look_like_lists_of_tags_are_read_as_typed(browser, tmp_path):
    folder = write_tints(tmp_path / "tints", count=30)
    names, labels = ["glass", "plastic", "glass bottle", "plastic bottle", "glass|plastic"], {}
    with serving(Person(folder, None, ())) as address:
        tab, trouble = opened(browser, address)
        expect(tab.locator("#new-class")).to_be_focused()
        tab.keyboard.type("\n".join(names) + "\n")
        expect(class_names(tab)).to_have_text(names)
        tab.keyboard.press("Escape")
        for key, name in enumerate(names, 1):
            expect(tab.locator("#stage")).to_be_visible()
            labels[tab.inner_text("#path")] = name
            tab.keyboard.press(str(key))
            expect(tab.locator("#labelled")).to_have_text(str(key))
    assert (as_train_reads(folder), trouble) == (labels, [])
    assert counts(Person(folder, None, ())) == dict.fromkeys(names, 1)


@pytest.mark.parametrize("in_folder", [True, False])
def test_a_new_letter_case_of_a_class_folder_is_kept(browser, tmp_path, in_folder):
    folder = write_tints(tmp_path / "tints", lambda number: COLOURS[number % 3], 18)
    table = (folder if in_folder else tmp_path) / "labels.csv"
    with serving(Person(folder, table)) as address:
        tab, _ = opened(browser, address)
        tab.click("#edit")
        tab.get_by_label("Name of red").fill("Red")
        tab.get_by_role("button", name="Done").click()
        expect(tab.locator("#editor")).to_be_hidden()
    shutil.copy(write_tints(tmp_path / "more", count=19) / "018.png", folder / "red")
    with serving(Person(folder, table)) as address:
        tab, _ = opened(browser, address)
        expect(class_names(tab)).to_have_text(["Red", "green", "blue"])
        expect(tab.locator(".class .count")).to_have_text(["7", "6", "6"])
    assert list(data.load(folder, labels=table).value_names.values()) == [["blue", "green", "Red"]]


@pytest.mark.parametrize("writer", ["this release", "an earlier release"])
def test_the_label_of_a_deleted_photo_does_not_move_to_its_namesake(browser, tmp_path, writer):
    folder = write_tints(tmp_path / "tints", count=12)
    (folder / "day2").mkdir()
    (folder / "010.png").rename(folder / "IMG_19.png")
    (folder / "011.png").rename(folder / "day2/IMG_19.png")
    labels = {"000.png": "red", "001.png": "green"}
    if writer == "this release":
        person = Person(folder, None)
        paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
        for path, name in (labels | {"day2/IMG_19.png": "blue"}).items():
            person.post("label", images=[paths.index(path)], name=name)
        assert "day2/IMG_19.png,blue" in (folder / "labels.csv").read_text()
    else:
        (folder / "labels.csv").write_text("path,label\n000.png,red\n001.png,green\nday2/IMG_19.png,blue\n")
        (folder / ".labels.csv.folders").write_text("none")
    (folder / "day2/IMG_19.png").unlink()

    assert as_train_reads(folder) == labels
    with serving(Person(folder, None)) as address:
        tab, _ = opened(browser, address)
        expect(tab.locator(".class .count")).to_have_text(["1", "1", "0"])
        tab.keyboard.press("1")
        expect(tab.locator("#labelled")).to_have_text("3")
    assert "day2/IMG_19.png,blue" in (folder / "labels.csv").read_text()


@pytest.mark.parametrize("count", [1, 2, 6])
@pytest.mark.parametrize("spelling", ["{}.png", "{}", "photos/unlabelled/{}.png", "C:\\photos\\unlabelled\\{}.png"])
def test_a_table_that_another_program_began_stays_whole(tmp_path, spelling, count):
    folder = write_tints(tmp_path / "tints", lambda number: "unlabelled", 12)
    rows = [f"{spelling.format(f'{number:03}')},{COLOURS[number % 3]}\n" for number in range(count)]
    (folder / "labels.csv").write_text("file,label\n" + "".join(rows))
    labels = as_train_reads(folder)
    assert len(labels) == count
    assert Person(folder, None).post("label", images=[11], name="blue").json["summary"]["labelled"] == count + 1
    assert as_train_reads(folder) == labels | {"unlabelled/011.png": "blue"}


def test_a_row_that_the_page_adds_to_another_programs_table_matches_by_exact_path(tmp_path):
    folder = write_tints(tmp_path / "tints", count=12)
    (folder / "unlabelled").mkdir()
    (folder / "011.png").rename(folder / "unlabelled/010.png")
    rows = [f"photos/{number:03}.png,{COLOURS[number % 3]}\n" for number in range(6)]
    (folder / "labels.csv").write_text("file,label\n" + "".join(rows))
    labels = as_train_reads(folder)
    Person(folder, None).post("label", images=[11], name="blue")
    assert as_train_reads(folder) == labels | {"unlabelled/010.png": "blue"}
    (folder / "unlabelled/010.png").unlink()
    assert as_train_reads(folder) == labels
