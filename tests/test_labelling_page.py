import collections
import contextlib
import io
import mimetypes
import re
import shlex
import shutil
import subprocess
import sys
import threading

import filelock
import numpy as np
import pytest
import tiny_backbone
from helpers import command, folder_content, read_csv
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect

from ivvae_tf import InputError, data
from ivvae_tf.data.options import Options
from ivvae_tf.labelling import server, start

COLOURS = ["red", "green", "blue"]
MARKUP = "<img src=x onerror=alert(1)>"
pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.findings.DataWarning")


def write_tints(folder, place=lambda number: "", count=150):
    """Noise with one strong channel. An image's number, modulo 3, is its class."""
    generator = np.random.default_rng(0)
    for number in range(count):
        pixels = generator.integers(0, 100, (24, 32, 3)) + 120 * np.eye(3)[number % 3]
        (folder / place(number)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / place(number) / f"{number:03}.png")
    return folder


def truth(path):
    return COLOURS[int(path[-7:-4]) % 3]


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return write_tints(tmp_path_factory.mktemp("data") / "tints")


class Person:
    """Asks and answers as the page's script does."""

    def __init__(self, folder, table, classes=COLOURS, backbone="none"):
        self.page = start.open_page(folder, Options(labels=[table] if table else []), classes, backbone)
        self.client = self.page.app.test_client()

    def get(self, path, **query):
        return self.client.get(path, query_string={"token": self.page.token, **query})

    def view(self, name, /, **query):
        return self.get(f"/views/{name}", **query).json

    def post(self, action, **body):
        return self.client.post(f"/{action}", query_string={"token": self.page.token}, json=body)

    def label(self, view, count, name_of=truth):
        for _ in range(count):
            image = self.view(view)["images"][0]
            assert self.post("label", images=[image["id"]], name=name_of(image["path"])).status_code == 200


def test_the_error_comes_only_from_held_out_images_which_train_holds_out_too(flat, tmp_path):
    before, table = folder_content(flat), tmp_path / "labels.csv"
    person = Person(flat, table)
    person.label("label", 20)
    progress = person.view("label")["progress"]
    assert progress == {"error": None, "change": {"share": 0, "labels": 10}}
    assert {image["guess"] for image in person.view("measure")["images"]} == {None}
    person.label("measure", 8)
    person.label("measure", 2, lambda path: COLOURS[COLOURS.index(truth(path)) - 1])
    error = person.view("label")["progress"]["error"]
    assert [error[key] for key in ("wrong", "count", "low", "high")] == pytest.approx([2, 10, 0.057, 0.510], abs=1e-3)
    paths, dataset = [row["path"] for row in read_csv(table)], data.load(flat, labels=table)
    assert set(dataset.train.paths[dataset.train.labels >= 0]) == set(paths[:20])
    assert set(dataset.test.paths) == set(paths[20:])
    assert folder_content(flat) == before


def test_the_grid_shows_one_class_and_what_is_unticked_or_skipped_moves(flat, tmp_path):
    person = Person(flat, tmp_path / "labels.csv")
    person.label("label", 9)
    grid = person.view("grid", name="blue")["images"]
    assert [truth(image["path"]) for image in grid] == ["blue"] * 24
    unticked, *ticked = [image["id"] for image in grid]
    assert person.post("label", images=ticked, name="blue", rejected=[unticked]).json["summary"]["labelled"] == 32
    assert unticked not in [image["id"] for image in person.view("grid", name="blue")["images"]]
    assert person.view("label")["images"][0]["id"] == unticked
    person.post("skip", images=[unticked])
    assert unticked not in [image["id"] for image in person.view("label")["images"]]
    person.post("unskip")
    assert person.view("label")["images"][0]["id"] == unticked


def misfiled(folder):
    """Class folders in which six files are in the wrong one. Some of those are held out."""
    return write_tints(folder, lambda number: COLOURS[(number + (number % 10 == 4)) % 3], 60)


def test_files_in_the_wrong_class_folder_are_doubted_until_answered(tmp_path):
    folder = misfiled(tmp_path / "tints")
    person = Person(folder, tmp_path / "labels.csv", ())
    first, *others = person.view("review")["images"]
    wrong = {path for path in data.load(folder).train.paths if not path.startswith(truth(path))}
    assert {image["path"] for image in [first, *others]} >= wrong and first["guess"] == truth(first["path"])
    assert all(image["path"].endswith("4.png") and not image["heldOut"] for image in [first, *others])
    person.post("label", images=[first["id"]], name=first["guess"])
    summary = person.post("keep", images=[image["id"] for image in others]).json["summary"]
    assert person.view("review")["images"] == []
    assert saved(tmp_path) == {first["path"]: first["guess"]}
    assert "--class_folders=outer" in summary["command"]


def test_folders_of_days_are_no_classes_for_a_start_that_gives_others(tmp_path):
    folder = write_tints(tmp_path / "tints", lambda number: f"day{number % 2}", 20)
    with pytest.warns(match="--classes names none of the folders"):
        summary = Person(folder, tmp_path / "labels.csv").page.summary()
    assert ([entry["name"] for entry in summary["classes"]], summary["labelled"]) == (COLOURS, 0)
    assert "--class_folders=none" in summary["command"]
    assert len(as_train_reads(folder)) == 20


@pytest.mark.parametrize("names", [COLOURS, ["stage1", "stage2", "stage3"]])
def test_class_folders_keep_their_labels_beside_other_given_classes(tmp_path, names):
    folder = write_tints(tmp_path / "tints", lambda number: names[number % 3], 18)
    labels = as_train_reads(folder)
    with pytest.warns(match="keep their labels"):
        person = Person(folder, None, ["ant", "bee"])
    assert person.page.summary()["labelled"] == 18
    (changed,) = person.post("label", images=[0], name="ant").json["summary"]["recent"]
    assert Person(folder, None, ()).page.summary()["labelled"] == 18
    assert as_train_reads(folder) == labels | {changed["path"]: "ant"}


def test_requests_need_the_token_and_get_only_the_images(flat, tmp_path):
    person = Person(flat, tmp_path / "labels.csv")
    for path in ("/", "/page.js", "/images/0", "/views/label"):
        assert person.get(path).status_code == 200
        assert person.client.get(path).status_code == person.get(path, token="é").status_code == 403
    assert person.client.post("/label", json={"images": [0], "name": "red"}).status_code == 403
    assert person.client.get(f"/?token={person.page.token}", headers={"Host": "other.test"}).status_code == 400
    for path in ("/images/150", "/images/-1", "/images/000.png", "/../store.py"):
        assert person.get(path).status_code == 404
    for body in ({"images": [-1], "name": "red"}, {"images": "0", "name": "red"}, {"images": [0], "name": "pink"}):
        assert person.post("label", **body).json["problem"]
    assert read_csv(tmp_path / "labels.csv") == []
    assert np.asarray(Image.open(io.BytesIO(person.get("/images/1").data))).mean((0, 1)).argmax() == 1


@pytest.mark.parametrize("has_backbone", [False, True])
def test_suggestions_cover_the_classes_and_avoid_labelled_and_held_out_images(flat, tmp_path, has_backbone):
    flags = f"--dataset={flat}", f"--backbone={tiny_backbone.save(tmp_path / 'net') if has_backbone else 'none'}"
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    command("label", *flags, "--suggest=6", f"--output={first}")
    paths = [row["path"] for row in read_csv(first)]
    assert {truth(path) for path in paths} == set(COLOURS)
    first.write_text("path,label\n" + "".join(f"{path},{truth(path)}\n" for path in paths))
    with pytest.raises(InputError, match="would be lost"):
        command("label", *flags, "--suggest=6", f"--output={first}")
    command("label", *flags, f"--labels={first}", "--suggest=500", f"--output={second}")
    splits = data.load(flat, labels=first).splits.values()
    learnable = {path for split in splits for path in split.paths[~split.reserved]}
    assert sorted(paths + [row["path"] for row in read_csv(second)]) == sorted(learnable)
    assert all(row["predicted"] == truth(row["path"]) for row in read_csv(second))


@pytest.mark.parametrize(
    "flags,cause",
    [
        (["--suggest=5"], "go together"),
        (["--labels=a.xlsx"], "writes to a .csv"),
        (["--labels=a.csv", "--labels=b.csv"], "one table"),
        (["--dataset=nowhere"], "is no folder"),
        (["--backbone=dino"], "Unknown backbone"),
    ],
)
def test_mistakes_are_named_and_leave_no_file(flat, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        command("label", f"--dataset={flat}", *flags)
    assert not [*tmp_path.iterdir(), *flat.glob("*.csv")]


def test_a_busy_port_is_named_before_any_image_is_read(flat, monkeypatch):
    monkeypatch.setattr(start, "open_page", lambda *_: pytest.fail("The folder was read."))
    with server.reserve_port() as taken, pytest.raises(InputError, match=r"cannot use port \d+.*--port"):
        command("label", f"--dataset={flat}", f"--port={taken.getsockname()[1]}")


def test_the_script_keeps_its_type_whatever_the_system_says(flat, tmp_path, monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_, **__: ("text/plain", None))
    person = Person(flat, tmp_path / "labels.csv")
    assert [person.get(name).mimetype for name in ("/page.js", "/page.css")] == ["text/javascript", "text/css"]


def as_train_reads(folder):
    dataset = data.load(folder, allow_unlabelled=True)
    (names,) = dataset.value_names.values()
    pairs = [pair for split in dataset.splits.values() for pair in zip(split.paths, split.labels, strict=True)]
    return {path: names[label] for path, label in pairs if label >= 0}


NAMES = st.sampled_from([*COLOURS, "Red", "ant", "bee", "7", "=x, y"])
ROWS = st.lists(st.integers(0, 17), min_size=1, max_size=4, unique=True)
ACTIONS = st.one_of(
    st.tuples(st.sampled_from(["label", "stale label"]), ROWS, st.integers(0, 9)),
    st.tuples(st.just("rename"), st.dictionaries(st.integers(0, 9), NAMES, min_size=1, max_size=3)),
    st.tuples(st.sampled_from(["add", "remove"]), NAMES),
    st.tuples(st.sampled_from(["skip", "keep"]), ROWS),
    st.tuples(st.sampled_from(["undo", "undo and redo"])),
    st.tuples(st.just("restart"), st.sampled_from(["none", "first", "present"])),
)


@pytest.mark.parametrize("has_folders", [True, pytest.param(False, marks=pytest.mark.slow)])
@settings(max_examples=15)
@given(actions=st.lists(ACTIONS, min_size=5, max_size=16))
@pytest.mark.extended
def test_no_sequence_of_actions_and_restarts_loses_a_label(tmp_path_factory, has_folders, actions):
    def place(number):
        return "" if not has_folders else COLOURS[number % 3] if number < 12 else "unlabelled"

    def classes():
        return [entry["name"] for entry in person.page.summary()["classes"]]

    def plain(names):
        """Letter case makes no other class, and a class folder's spelling may come back."""
        return [name.lower() for name in names]

    folder = write_tints(tmp_path_factory.mktemp("page"), place, 18)
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
    # What the person has been told is saved.
    labels = {path: truth(path) for path in paths if path.startswith(tuple(COLOURS))}
    person, history, stale = Person(folder, None), [], (COLOURS, labels)
    for action, *what in actions:
        names, before, answer = classes(), labels, None
        if action.endswith("label") and names:
            shown, seen = stale if action == "stale label" else (names, labels)
            name, body = shown[what[1] % len(shown)], {"labels": [seen.get(paths[row], "") for row in what[0]]}
            answer = person.post("label", images=what[0], name=name, classes=shown, **body)
            assert answer.status_code == 200 or action == "stale label"
            new = {paths[row]: name for row in what[0] if seen.get(paths[row]) == labels.get(paths[row])}
            labels = labels | new if answer.status_code == 200 else labels
        elif action == "rename" and names:
            new = {names[place % len(names)]: to for place, to in what[0].items()}
            answer = person.post("rename", names=new, classes=names)
            assert answer.status_code == 200
            labels = {path: new.get(label, label) for path, label in labels.items()}
        elif action in ("add", "remove", "skip", "keep"):
            answer = person.post(action, **{"name" if isinstance(what[0], str) else "images": what[0]})
        elif action == "undo" and history:
            assert person.post("undo", step=person.page.summary()["undo"]["step"]).status_code == 200
            labels = history.pop()
        elif action == "undo and redo" and history:
            summary = person.post("undo", step=person.page.summary()["undo"]["step"]).json["summary"]
            assert person.post("redo", step=summary["redo"]["step"]).status_code == 200
            assert classes() == names
        elif action == "restart":
            person, history = Person(folder, None, {"none": (), "first": COLOURS, "present": names}[what[0]]), []
            assert plain(classes()[: len(names)]) == plain(names) or what[0] == "first"
        spelled = dict(zip(plain(classes()), classes(), strict=True))
        labels = {path: spelled[label.lower()] for path, label in labels.items()}
        history += [before] if answer and answer.status_code == 200 else []
        counts = {entry["name"]: entry["count"] for entry in person.page.summary()["classes"] if entry["count"]}
        assert counts == collections.Counter(labels.values())
    if len(set(labels.values())) > 1:
        read = as_train_reads(folder)
        assert plain(read.get(path, "") for path in paths) == plain(labels.get(path, "") for path in paths)


@contextlib.contextmanager
def serving(person):
    listening, address = person.page.listening(server.reserve_port())
    threading.Thread(target=listening.serve_forever, args=(0.05,)).start()
    try:
        yield address
    finally:
        listening.shutdown()


@pytest.fixture
def served(flat, tmp_path):
    person = Person(flat, tmp_path / "labels.csv")
    person.label("label", 9)
    with serving(person) as address:
        yield address


def saved(tmp_path):
    return {row["path"]: row["label"] for row in read_csv(tmp_path / "labels.csv")}


def settled(tab):
    """Waits until the page has no answer on its way."""
    tab.wait_for_timeout(400)


def opened(browser, address, **options):
    tab, trouble, own = browser.new_page(**options), [], address.partition("?")[0]
    tab.on("pageerror", lambda error: trouble.append(error))
    tab.on("dialog", lambda dialog: trouble.append(dialog.message))
    tab.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
    tab.goto(address)
    return tab, trouble


def answer(tab, total):
    """Presses the key of the class that the image on show has."""
    expect(tab.locator("#stage")).to_be_visible()
    path = tab.inner_text("#path")
    tab.keyboard.press(str(1 + COLOURS.index(truth(path))))
    expect(tab.locator("#labelled")).to_have_text(str(total))
    return path


def test_a_new_user_names_classes_labels_and_is_told_how_to_train(browser, tmp_path):
    write_tints(tmp_path / "my tints")
    arguments = [sys.executable, "-m", "ivvae_tf.label", "--dataset=my tints", "--backbone=none"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            tab, trouble = opened(browser, re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0])
            for count, name in enumerate(COLOURS, 1):
                tab.fill("#new-class", name)
                tab.keyboard.press("Enter")
                expect(tab.locator(".class")).to_have_count(count)
            tab.keyboard.press("Escape")
            paths = [answer(tab, total) for total in range(1, 7)]
            rows = read_csv(tmp_path / "my tints/labels.csv")
            assert rows == [{"path": path, "label": truth(path)} for path in paths]
            tab.keyboard.press("z")
            expect(tab.locator("#path")).to_have_text(paths[-1])
            tab.keyboard.press("s")
            expect(tab.locator("#unskip")).to_have_text("Bring back 1 skipped")
            tab.click("#finish")
            shown = tab.inner_text("#command")
        finally:
            process.terminate()
        assert process.stdout.read().splitlines()[-1] == shown
    assert shlex.split(shown)[2:5] == ["ivvae_tf.train", "--dataset=my tints", "--labels=my tints/labels.csv"]
    assert (process.returncode, trouble) == (0, [])
    tab.keyboard.press("Escape")
    tab.keyboard.press("1")
    expect(tab.locator("#problem")).to_contain_text("Not saved")


def test_two_tabs_and_a_reload_lose_nothing(browser, served, tmp_path):
    (first, _), (second, _) = opened(browser, served), opened(browser, f"{served}#grid")
    expect(second.locator(".tile")).to_have_count(24)
    path = answer(first, 10)
    unticked = second.locator(".tile").first.get_attribute("title")
    second.locator(".tile").first.click()
    second.keyboard.press("Enter")
    expect(second.locator("#saved")).to_contain_text("images as “red”")
    labels = saved(tmp_path)
    assert path in labels and unticked not in labels and len(labels) >= 32
    first.reload()
    expect(first.locator("#labelled")).to_have_text(str(len(labels)))


def test_on_a_dark_phone_names_stay_text_and_a_wrong_label_is_corrected(browser, served, tmp_path):
    tab, trouble = opened(browser, served, viewport={"width": 360, "height": 740}, color_scheme="dark")
    tab.click("#edit")
    tab.get_by_label("Name of red").fill(MARKUP)
    tab.keyboard.press("Enter")
    expect(tab.locator(".class .name").first).to_have_text(MARKUP)
    tab.get_by_role("button", name="Done").click()
    assert tab.evaluate("[...document.querySelectorAll('.name')].every((n) => n.scrollWidth <= n.clientWidth)")
    expect(tab.locator("#stage")).to_be_visible()
    path = tab.inner_text("#path")
    tab.locator(".class").nth((COLOURS.index(truth(path)) + 1) % 3).click()
    expect(tab.locator("#labelled")).to_have_text("10")
    for view, part in (("label", "#stage"), ("grid", "#grid"), ("measure", "#stage"), ("review", "#cards")):
        tab.click(f"nav [data-view={view}]")
        expect(tab.locator(part)).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.locator(".card", has_text=path).get_by_role("button", name="Change to").click()
    expect(tab.locator(".card", has_text=path)).to_be_hidden()
    assert read_csv(tmp_path / "labels.csv")[-1] == {"path": path, "label": truth(path).replace("red", MARKUP)}
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 25)"
    assert trouble == []


def test_a_double_click_or_a_held_key_gives_one_answer(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    expect(tab.locator("#stage")).to_be_visible()
    tab.locator(".class").first.hover()
    for clicks in (1, 2):
        tab.mouse.down(click_count=clicks)
        tab.mouse.up(click_count=clicks)
        expect(tab.locator("#labelled")).to_have_text("10")
    tab.locator(".class").first.focus()
    for _ in range(3):
        tab.keyboard.down("Enter")
        expect(tab.locator("#labelled")).to_have_text("11")
    tab.keyboard.up("Enter")
    # A key that bounces: again as soon as the next picture is there.
    tab.evaluate("""() => {
        const press = () => document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "2", bubbles: true }));
        const watch = new MutationObserver(() => { watch.disconnect(); press(); });
        watch.observe(document.querySelector("#stage"), { childList: true });
        press();
    }""")
    expect(tab.locator("#labelled")).to_have_text("12")
    settled(tab)
    assert (len(saved(tmp_path)), trouble) == (12, [])


def test_a_grid_is_accepted_only_once_all_of_it_has_been_on_show(browser, served, tmp_path):
    tab, _ = opened(browser, f"{served}#grid", viewport={"width": 1280, "height": 450})
    expect(tab.locator(".tile")).to_have_count(24)
    tab.keyboard.press("Enter")
    expect(tab.locator("#accept")).to_be_in_viewport()
    assert len(saved(tmp_path)) == 9
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.evaluate("""() => new MutationObserver(() => document.body.dispatchEvent(
        new KeyboardEvent("keydown", { key: "Enter", bubbles: true })
    )).observe(document.querySelector("#tiles"), { childList: true })""")
    tab.keyboard.press("Enter")
    expect(tab.locator("#labelled")).to_have_text("33")
    expect(tab.locator("#accept")).to_be_visible()
    settled(tab)
    assert len(saved(tmp_path)) == 33


def test_an_unticked_image_comes_back_without_the_refused_guess(browser, served):
    tab, _ = opened(browser, f"{served}#grid")
    path = tab.locator(".tile").first.get_attribute("title")
    tab.locator(".tile").first.click()
    tab.click("#accept")
    expect(tab.locator("#labelled")).to_have_text("32")
    tab.click("nav [data-view=label]")
    expect(tab.locator("#path")).to_have_text(path)
    expect(tab.locator(".class.marked", has_text="red")).to_have_count(0)


def test_arrow_keys_under_review_save_nothing(browser, tmp_path):
    folder = misfiled(tmp_path / "tints")
    with serving(Person(folder, tmp_path / "labels.csv", ())) as address:
        tab, trouble = opened(browser, f"{address}#review")
        for keys in (["r", "g", "b", "End"], ["ArrowDown", "Escape"], ["ArrowRight"]):
            tab.locator(".card select").first.focus()
            for key in keys:
                tab.keyboard.press(key)
        settled(tab)
        assert saved(tmp_path) == {}
        path = tab.locator(".card[aria-current=true] .path").get_attribute("title")
        assert path == tab.locator(".card .path").nth(1).get_attribute("title")
        tab.keyboard.press(str(1 + sorted(COLOURS).index(truth(path))))
        expect(tab.locator("#saved")).to_contain_text("1 image as")
    assert (saved(tmp_path), trouble) == ({path: truth(path)}, [])


def test_a_stale_tab_overwrites_no_newer_answer(browser, served, tmp_path):
    (first, _), (second, _) = opened(browser, served), opened(browser, served)
    expect(second.locator("#stage")).to_be_visible()
    path = answer(first, 10)
    assert second.inner_text("#path") == path
    second.keyboard.press(str(1 + (COLOURS.index(truth(path)) + 1) % 3))
    expect(second.locator("#problem")).to_contain_text(f"Not saved. {path} is now labelled “{truth(path)}”")
    expect(second.locator("#path")).not_to_have_text(path)
    answer(second, 11)
    assert saved(tmp_path)[path] == truth(path)


def test_done_saves_the_typed_names_and_a_new_start_keeps_them_and_the_folders_labels(browser, tmp_path):
    folder = write_tints(tmp_path / "tints", lambda number: COLOURS[number % 3], 30)
    with serving(Person(folder, None)) as address:
        tab, _ = opened(browser, address)
        tab.click("#edit")
        tab.get_by_label("Name of red").fill("green")
        tab.get_by_label("Name of green").fill("lime")
        tab.get_by_role("button", name="Done").click()
        expect(tab.locator("#editor")).to_be_hidden()
        for name in ("ant", "bee"):
            tab.fill("#new-class", name)
            tab.keyboard.press("Enter")
        expect(tab.locator(".class")).to_have_count(5)
    with serving(Person(folder, None)) as address:
        tab, _ = opened(browser, address)
        expect(tab.locator(".class .name")).to_have_text(["green", "lime", "blue", "ant", "bee"])
        expect(tab.locator(".class .count")).to_have_text(["10", "10", "10", "0", "0"])
    labels = as_train_reads(folder)
    assert labels == {path: {"red": "green", "green": "lime"}.get(truth(path), "blue") for path in labels}
    assert len(labels) == 30


def test_numbers_can_be_class_names_and_finding_a_class_never_adds_one(browser, flat, tmp_path):
    with serving(Person(flat, tmp_path / "labels.csv", ())) as address:
        tab, _ = opened(browser, address)
        expect(tab.locator("#new-class")).to_be_focused()
        for count, name in enumerate([*"012345678", "bobcat", "catfish", "cat"], 1):
            tab.keyboard.type(f"{name}\n")
            expect(tab.locator(".class")).to_have_count(count)
        assert saved(tmp_path) == {}
        tab.keyboard.press("Escape")
        tab.keyboard.type("/dog\n")
        expect(tab.locator("#found")).to_contain_text("No class")
        tab.fill("#wanted", "bob")
        expect(tab.locator("#found")).to_have_text("Enter labels the image as “bobcat”.")
        tab.keyboard.press("Enter")
        expect(tab.locator("#labelled")).to_have_text("1")
        expect(tab.locator(".class")).to_have_count(12)
    assert list(saved(tmp_path).values()) == ["bobcat"]


def test_a_deleted_photo_neither_stops_the_page_nor_gets_an_answer(browser, flat, tmp_path):
    folder = shutil.copytree(flat, tmp_path / "tints")
    (tmp_path / "labels.csv").write_text("path,label\n000.png,red\n001.png,green\n002.png,blue\n")
    (folder / "000.png").unlink()
    person = Person(folder, tmp_path / "labels.csv")
    (folder / (gone := person.view("label")["images"][0]["path"])).unlink()
    with serving(person) as address:
        tab, _ = opened(browser, address)
        expect(tab.locator("#path")).to_have_text(gone)
        tab.keyboard.press("1")
        expect(tab.locator("#problem")).to_contain_text("cannot be shown")
        tab.keyboard.press("s")
        expect(tab.locator("#unskip")).to_be_visible()
        path = answer(tab, 3)
    assert saved(tmp_path) == {"000.png": "red", "001.png": "green", "002.png": "blue", path: truth(path)}


def table_bytes(tmp_path):
    return (tmp_path / "labels.csv").read_bytes()


def class_names(tab):
    return tab.locator(".class .name")


@pytest.mark.parametrize("ending", ["Enter", "the button"])
def test_names_typed_one_after_another_are_classes_and_no_shortcuts(browser, served, tmp_path, ending):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    before, names = table_bytes(tmp_path), ["cans", "pizza boxes", "2 litre bottles", "1"]
    tab.click("#new-class")
    for count, name in enumerate(names, 4):
        tab.keyboard.type(name)
        tab.keyboard.press("Enter") if ending == "Enter" else tab.click("#add button")
        expect(class_names(tab)).to_have_count(count)
    expect(class_names(tab)).to_have_text(COLOURS + names)
    expect(tab.locator("#unskip")).to_be_hidden()
    assert (table_bytes(tmp_path), trouble) == (before, [])
    tab.keyboard.press("Escape")
    answer(tab, 11)


def test_a_name_typed_outside_the_field_or_after_a_search_is_text_too(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    tab.keyboard.type("pizza boxes\n" + "".join(f"kind {number}\n" for number in range(7)))
    expect(class_names(tab)).to_have_count(11)
    expect(class_names(tab).nth(3)).to_have_text("pizza boxes")
    tab.keyboard.press("Escape")
    for total, typed in enumerate(["/pizza\n", "zza\n", "/pizza\n"], 11):
        tab.keyboard.type(typed)
        expect(tab.locator("#labelled")).to_have_text(str(total))
    assert (list(saved(tmp_path).values())[10:], trouble) == (["pizza boxes"] * 3, [])


# Half of the keys are shortcuts outside a field.
TYPED = st.text(st.sampled_from("zZsS123/\n") | st.sampled_from("apé4 ,=<'0"), min_size=1, max_size=8)


def test_no_sequence_of_typed_text_changes_a_label(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    before = table_bytes(tmp_path)

    @seed(0)
    @settings(max_examples=12)
    @given(names=st.lists(st.tuples(TYPED, st.sampled_from(["Enter", "the button"])), min_size=2, max_size=3))
    def type_names(names):
        tab.fill("#new-class", "")
        for name, ending in names:
            tab.keyboard.type(name)
            tab.keyboard.press("Enter") if ending == "Enter" else tab.click("#add button")
            # Shortcuts are ignored during a save, which would hide a key that acts as one.
            tab.wait_for_function("() => document.querySelector('#saved').textContent !== 'Saving…'")
        assert table_bytes(tmp_path) == before
        expect(tab.locator("#unskip")).to_be_hidden()
        expect(tab.locator("#redo")).to_be_disabled()

    type_names()
    assert class_names(tab).count() > 10 and trouble == []


def test_a_double_click_undoes_one_answer_and_redo_brings_it_back(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    before = table_bytes(tmp_path)
    tab.hover("#undo")
    for clicks in (1, 2):
        tab.mouse.down(click_count=clicks)
        tab.mouse.up(click_count=clicks)
        expect(tab.locator("#labelled")).to_have_text("9")
    settled(tab)
    assert len(saved(tmp_path)) == 9
    tab.keyboard.press("z")
    expect(tab.locator("#labelled")).to_have_text("8")
    tab.keyboard.press("Shift+Z")
    expect(tab.locator("#labelled")).to_have_text("9")
    tab.click("#redo")
    expect(tab.locator("#labelled")).to_have_text("10")
    expect(tab.locator("#redo")).to_be_disabled()
    assert (table_bytes(tmp_path), trouble) == (before, [])


@pytest.mark.parametrize(
    "view,part,keys", [("label", "#picture", ["Enter", "1", "s"]), ("grid", ".tile", ["Enter"])], ids=["label", "grid"]
)
def test_a_key_does_not_answer_for_what_is_scrolled_out_of_view(browser, served, tmp_path, view, part, keys):
    tab, trouble = opened(browser, f"{served}#{view}", viewport={"width": 420, "height": 260})
    expect(tab.locator(part).first).to_be_visible()
    for key in keys:
        tab.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(tab.locator(part).last).not_to_be_in_viewport()
        tab.keyboard.press(key)
        expect(tab.locator(part).first).to_be_in_viewport()
        settled(tab)
    expect(tab.locator("#unskip")).to_be_hidden()
    assert (len(saved(tmp_path)), trouble) == (9, [])


def test_cancel_takes_back_every_edit_of_the_classes_and_done_keeps_them(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    tab.fill("#new-class", "ant")
    tab.keyboard.press("Enter")
    expect(class_names(tab)).to_have_count(4)
    before = table_bytes(tmp_path)
    for ending in ("Escape", "Cancel", "Merge and Cancel", "Done"):
        tab.click("#edit")
        tab.get_by_role("button", name="Remove").last.click()
        if ending == "Merge and Cancel":
            tab.get_by_label("Name of red").fill("green")
            tab.get_by_role("button", name="Merge").click()
            expect(class_names(tab)).to_have_text(["green", "blue"])
        if ending == "Escape":
            tab.keyboard.press("Escape")
        else:
            tab.get_by_role("button", name=ending.split()[-1]).click()
        expect(tab.locator("#editor")).to_be_hidden()
        tab.reload()
        expect(class_names(tab)).to_have_text(COLOURS if ending == "Done" else [*COLOURS, "ant"])
    assert (table_bytes(tmp_path), trouble) == (before, [])


def test_the_page_says_that_the_server_hangs_and_goes_on_when_it_answers(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    # The server waits for whoever holds the table's lock.
    with filelock.FileLock(tmp_path / ".labels.csv.lock"):
        tab.keyboard.press("1")
        expect(tab.locator("#saved")).to_have_text("Saving…")
        expect(tab.locator("#problem")).to_contain_text("Not saved yet: the label command is not answering")
        tab.keyboard.press("2")
    expect(tab.locator("#saved")).to_have_text("Saved: 1 image as “red”.")
    expect(tab.locator("#problem")).to_be_hidden()
    assert (len(saved(tmp_path)), trouble) == (11, [])


def test_the_page_says_that_the_table_has_been_moved_and_goes_on_when_it_is_back(browser, served, tmp_path):
    tab, trouble = opened(browser, served)
    answer(tab, 10)
    table = tmp_path / "labels.csv"
    moved = table.rename(tmp_path / "elsewhere.csv")
    tab.keyboard.press("1")
    expect(tab.locator("#problem")).to_contain_text(f"has been moved or deleted. Put it back at {table}")
    expect(tab.locator("#saved")).to_have_text("Your last answer was not saved.")
    assert not table.exists()
    moved.rename(table)
    answer(tab, 11)
    expect(tab.locator("#problem")).to_be_hidden()
    assert trouble == []
