// Names and paths reach the page only as text nodes and properties, never as markup.
const token = new URLSearchParams(location.search).get("token");
const VIEWS = ["label", "grid", "review", "measure"];
const CLASS_KEYS = [..."1234567890"];
const LARGE = 900, SMALL = 320;
// Nobody can have looked at an image or a grid in fewer milliseconds, so an answer that comes sooner is a slip.
const GLANCE = 200, GRID_GLANCE = 600;

let view = VIEWS.find((name) => location.hash === `#${name}`) ?? "label";
let summary = { classes: [], recent: [] };
let images = null; // What the view offers, best first; null while that is not known.
let selected = 0; // The card that keys act on in the review.
let gridClass = null;
let unticked = new Set();
let gridWasPassed = false; // Whether the grid's last row has been on the screen.
let gridIsNew = false;
let gridFollowsAnswer = false;
let staysInField = false; // Whether the page, and not the person, has kept the keyboard in "Add a class".
const drafts = new Map(); // Names typed under Edit and not saved yet, by class.
const unreadable = new Set();
let saving = 0;
let lastSave = Promise.resolve();
let unsaved = false;
let latestRequest = 0;

const $ = (selector) => document.querySelector(selector);
const number = (value) => value.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const address = (path, query = {}) => `${path}?${new URLSearchParams({ token, ...query })}`;
const source = (image, side) => address(`images/${image.id}`, { side });
const showsOneImage = () => view === "label" || view === "measure";
const classNames = () => summary.classes.map((entry) => entry.name);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const currentImage = () => images?.[view === "review" ? selected : 0];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function coloured(node, name) {
  // Steps of the golden angle keep neighbours in the list far apart in hue.
  const position = summary.classes.findIndex((entry) => entry.name === name);
  node.style.setProperty("--colour", `oklch(0.78 0.13 ${250 + 137.5 * position})`);
  return node;
}

// Talking to the server

async function request(path, query, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error("The label command has stopped. Start it again and open its new address; earlier answers are safe.");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.problem), { isOutdated: response.status === 409 });
  return answer;
}

/** Waits for the pictures that the view would show of these images. They are offered only once they can be seen. */
function loaded(offer) {
  return Promise.all((offer ?? []).slice(0, showsOneImage() ? 1 : undefined).map((image) =>
    element("img", { src: source(image, showsOneImage() ? LARGE : SMALL) }).decode()
      .then(() => unreadable.delete(image.id), () => unreadable.add(image.id))));
}

function report(problem) {
  unsaved = false;
  for (const banner of document.querySelectorAll(".problem")) {
    banner.hidden = !problem || banner.closest("dialog") !== $("dialog[open]");
    banner.textContent = problem ?? "";
  }
}

/** Fetches the refitted learner's offer. What the person is looking at stays, so that no key hits another image. */
async function refresh() {
  const own = ++latestRequest;
  try {
    // A grid or a review that is on show stays as it is, so nothing new need be found for it.
    const asked = images?.length && !showsOneImage() ? "none" : view;
    const answer = await request(`views/${asked}`, asked === "grid" && gridClass ? { name: gridClass } : {});
    if (!images?.length) await loaded(answer.images);
    if (own !== latestRequest) return;
    summary = answer.summary;
    if (view === "grid" && !summary.classes.some((entry) => entry.name === gridClass) && summary.classes.length) {
      return showGrid(summary.classes[0].name);
    }
    if (!images?.length) offer(answer.images);
    else if (showsOneImage()) images = [images[0], ...answer.images.filter((image) => image.id !== images[0].id)];
    drawProgress(answer.progress);
    draw();
  } catch (error) {
    // That an answer was not saved matters more.
    if (own === latestRequest && !unsaved) report(error.message);
  }
}

function offer(found) {
  images = showsOneImage() ? found : found.filter((image) => !unreadable.has(image.id));
  gridIsNew = view === "grid" && gridFollowsAnswer;
  gridFollowsAnswer = false;
  if (!gridIsNew) return;
  $("#heading").scrollIntoView({ block: "nearest" });
  pause(GRID_GLANCE).then(() => { $("#accept").disabled = gridIsNew = false; });
}

/** Sends a change after those before it, and calls `moveOn` only once it is on disk. Resolves to whether it is. */
function save(action, body, moveOn = () => {}) {
  const classes = classNames();
  saving++;
  lastSave = lastSave.then(async () => {
    latestRequest++;
    try {
      const answer = await request(action, {}, { classes, ...body });
      report(null);
      await moveOn(answer);
      summary = answer.summary;
      return true;
    } catch (error) {
      report(`Not saved. ${error.message}`);
      unsaved = true;
      if (error.isOutdated) forgetImages();
      return false;
    } finally {
      saving--;
      draw();
      refresh();
    }
  });
  return lastSave;
}

// What the person can do

function forgetImages() {
  images = null;
  selected = 0;
  unticked = new Set();
  gridWasPassed = false;
}

function show(name, first = null) {
  view = name;
  history.replaceState(null, "", `#${name}`);
  forgetImages();
  report(null);
  draw();
  if (!first) return refresh();
  const own = ++latestRequest;
  loaded([first]).then(() => {
    if (own !== latestRequest) return;
    images = [first];
    draw();
    refresh();
  });
}

function showGrid(name) {
  gridClass = name;
  show("grid");
}

function answerFor(image, action, body = {}) {
  // An answer given while one is being saved is a slip, or is meant for an image that the person has not seen yet.
  if (!image || saving) return;
  if (action !== "skip" && unreadable.has(image.id)) return report(`${image.path} cannot be shown. Skip it.`);
  save(action, { images: [image.id], labels: [image.label ?? ""], ...body }, async () => {
    const offered = images, rest = images?.filter((other) => other.id !== image.id);
    await loaded(rest);
    // The next picture comes at once. The rest of the page follows when it may be answered.
    if (images === offered && rest?.length && showsOneImage()) drawPicture(rest[0]);
    if (showsOneImage() && !isOnScreen($("#picture"))) $("#picture").scrollIntoView({ block: "nearest" });
    await pause(GLANCE);
    if (images !== offered || !rest?.length) return forgetImages();
    images = rest;
    selected = Math.min(selected, images.length - 1);
  });
}

function label(image, name) {
  if (name === image?.label) answerFor(image, "keep");
  else answerFor(image, "label", { name });
}

function isOnScreen(node) {
  const { top, bottom } = node.getBoundingClientRect(), middle = (top + bottom) / 2;
  return middle > 0 && middle < innerHeight;
}

function pickClass(name) {
  $("#wanted").value = "";
  drawClasses();
  if (view === "grid") showGrid(name);
  else if (view === "review" && currentImage() && !isOnScreen($("#cards").children[selected])) select(selected);
  else label(currentImage(), name);
}

function noteScroll() {
  if (view === "grid" && images?.length) gridWasPassed ||= isOnScreen($("#tiles").lastChild);
}

function acceptGrid() {
  if (!images?.length || saving || gridIsNew) return;
  noteScroll();
  const below = $("#accept").getBoundingClientRect().bottom - innerHeight;
  if (!gridWasPassed && below > 0) return scrollBy(0, Math.min(below + 16, 0.8 * innerHeight));
  const ticked = images.map((image) => image.id).filter((id) => !unticked.has(id));
  save("label", { images: ticked, name: gridClass, rejected: [...unticked] }, () => {
    forgetImages();
    gridFollowsAnswer = true;
  });
}

function undo() {
  if (!summary.undo || saving) return;
  save("undo", { step: summary.undo.step }, async ({ images: [image] }) => {
    const isOfView = () => image && view === (image.heldOut ? "measure" : "label");
    if (isOfView()) await loaded([image]);
    forgetImages();
    if (isOfView()) images = [image];
  });
}

function select(position) {
  if (!images?.length || saving) return;
  selected = Math.max(0, Math.min(position, images.length - 1));
  draw();
  const card = $("#cards").children[selected];
  // Enter would press a button of the card that was left.
  if (!card.contains(document.activeElement)) document.activeElement.blur();
  card.scrollIntoView({ block: "nearest" });
}

/** Saves all the names that have been typed under Edit. Resolves to whether none is left unsaved. */
async function saveNames() {
  await lastSave;
  const changed = [...drafts].filter(([name, typed]) => typed !== name && classNames().includes(name));
  return !changed.length || save("rename", { names: Object.fromEntries(changed) }, () => {
    for (const [name] of changed) drafts.delete(name);
    forgetImages();
  });
}

/** The classes whose names hold what is typed under "Find a class", the best match first. */
function matchingClasses() {
  const typed = $("#wanted").value.trim().toLowerCase();
  const rank = ({ name }) => (name.toLowerCase() === typed) + name.toLowerCase().startsWith(typed);
  return summary.classes.filter((entry) => entry.name.toLowerCase().includes(typed)).sort((a, b) => rank(b) - rank(a));
}

function foundClass() {
  return $("#wanted").value.trim() && matchingClasses()[0]?.name;
}

// Drawing

/** Replaces a node's children, and keeps the keyboard's place among their controls. */
function fill(parent, children) {
  const controls = () => [...parent.querySelectorAll("button, input, select")];
  const place = controls().indexOf(document.activeElement);
  parent.replaceChildren(...children);
  controls()[place]?.focus();
}

const drawnFrom = new Map();

/** Rebuilds a list only if its data have changed: a button replaced in mid-click would lose the click. */
function fillIfChanged(parent, data, build) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(parent) !== text) fill(parent, build());
  drawnFrom.set(parent, text);
}

function wording() {
  if (!summary.classes.length) {
    return ["Name your classes", "Type the first ones under Classes. You can add, rename and merge them at any time.",
      "There is nothing to show until some images have labels."];
  }
  return {
    label: ["Which class is this?", "Pick the class or press its number. Each image is the one that teaches the most.",
      "No image is left to label."],
    grid: [`Are these all “${gridClass ?? ""}”?`, "Untick those that are not. They come back one at a time under Label.",
      "No unlabelled image looks like this class yet. Under Label, give it and one other class an image each."],
    review: ["Are these labels right?", "The likeliest mistakes come first. Each was judged without its own label.",
      "No label looks wrong. Labels can be judged once two classes have a few each."],
    measure: ["Which class is this held-out image?",
      "These come at random and are never learnt from, so they give an honest error. Label 50 or more, hard ones too.",
      "No held-out image is left to label."],
  }[view];
}

function draw() {
  const [heading, advice, empty] = wording();
  document.body.dataset.view = view;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === view;
  if (!summary.table) return;
  $("#heading").textContent = heading;
  $("#advice").textContent = advice;
  $("#empty").textContent = images ? empty : "Looking…";
  $("#empty").hidden = Boolean(images?.length);
  $("#stage").hidden = !(images?.length && showsOneImage());
  $("#grid").hidden = !(images?.length && view === "grid");
  $("#cards").hidden = !(images?.length && view === "review");
  if (images?.length) ({ label: drawStage, measure: drawStage, grid: drawGrid, review: drawCards })[view]();
  drawClasses();
  drawSummary();
}

function drawPicture(image) {
  if ($("#picture").getAttribute("src") === source(image, LARGE)) return;
  // A new element, because an old one would go on showing the last image until this one has loaded.
  const alt = unreadable.has(image.id) ? `${image.path} is gone or cannot be read. Skip it.` : image.path;
  $("#picture").replaceWith(element("img", { id: "picture", alt, src: source(image, LARGE) }));
}

function drawStage() {
  const [image, ...next] = images;
  drawPicture(image);
  $("#path").textContent = $("#path").title = image.path;
  for (const upcoming of next.slice(0, 2)) new Image().src = source(upcoming, LARGE);
}

function drawGrid() {
  const toggle = (id) => {
    if (!unticked.delete(id)) unticked.add(id);
    drawGrid();
  };
  fillIfChanged($("#tiles"), images, () => images.map((image) =>
    element("button", { className: "tile", title: image.path, onclick: () => toggle(image.id) },
      element("img", { alt: image.path, src: source(image, SMALL) }))));
  images.forEach((image, position) => { $("#tiles").children[position].ariaPressed = !unticked.has(image.id); });
  const count = images.length - unticked.size;
  $("#accept span").textContent = count ? `Label ${count} as “${gridClass}”` : "None of these";
  $("#accept").disabled = gridIsNew;
  $("#toggle-all").textContent = count ? "Untick all" : "Tick all";
}

function drawCards() {
  const names = classNames();
  fillIfChanged($("#cards"), [images, names], () => images.map((image, position) => {
    const others = names.filter((name) => name !== image.label && name !== image.guess);
    const onchange = ({ target }) => {
      if (target.value) label(image, target.value);
      target.value = "";
    };
    return element("article", { className: "card" },
      element("img", { alt: image.path, src: source(image, SMALL), onclick: () => select(position) }),
      element("div", {},
        element("p", {}, "Labelled ", element("strong", {}, image.label)),
        element("p", { className: "path", title: image.path }, `${image.heldOut ? "Held out · " : ""}${image.path}`),
        element("button", { onclick: () => label(image, image.guess) }, `Change to ${image.guess}`),
        element("button", { onclick: () => label(image, image.label) }, `Keep ${image.label}`),
        element("select", { ariaLabel: "Another class", hidden: !others.length, onchange },
          new Option("Another class…", ""), ...others.map((name) => new Option(name, name)))));
  }));
  [...$("#cards").children].forEach((card, position) => { card.ariaCurrent = position === selected; });
}

function markedClass() {
  if (foundClass()) return { name: foundClass(), tag: "↵" };
  if (view === "grid") return { name: gridClass, tag: "" };
  if (view === "review") return { name: currentImage()?.label, tag: "keep ↵" };
  if (currentImage()?.label) return { name: currentImage().label, tag: "now ↵" };
  return { name: currentImage()?.guess, tag: "guess ↵" };
}

function drawClasses() {
  const shown = matchingClasses(), marked = markedClass();
  const most = Math.max(1, ...summary.classes.map((entry) => entry.count));
  fillIfChanged($("#classes"), [shown, marked], () => shown.map((entry) => {
    const isMarked = entry.name === marked.name;
    const button = element("button", { className: `class${isMarked ? " marked" : ""}`, title: entry.name },
      element("span", { className: "key" }, CLASS_KEYS[summary.classes.indexOf(entry)] ?? ""),
      element("span", { className: "name" }, entry.name),
      element("span", { className: "tag" }, isMarked ? marked.tag : ""),
      element("span", { className: "count" }, number(entry.count)));
    button.onclick = () => pickClass(entry.name);
    button.style.setProperty("--share", `${100 * entry.count / most}%`);
    return coloured(button, entry.name);
  }));
  $("#class-heading").textContent = view === "grid" ? "Show likely images of" : "Classes";
  $("#find").hidden = summary.classes.length <= CLASS_KEYS.length && !$("#wanted").value;
  $("#found").textContent = foundClass()
    ? `Enter ${view === "grid" ? "shows the images like" : "labels the image as"} “${foundClass()}”.`
    : $("#wanted").value.trim() && "No class has that in its name. You can add one below.";
  $("#edit").hidden = !summary.classes.length;
}

function drawSummary() {
  $("#labelled").textContent = number(summary.labelled);
  $("#total").textContent = `of ${counted(summary.total, "image")}`;
  $("#saved").textContent = summary.undo ? `Saved: ${summary.undo.text}.` : "Each answer is saved as you give it.";
  $("#undo").disabled = !summary.undo;
  $("#undo").title = summary.undo ? `Undo: ${summary.undo.text}` : "";
  $("#unskip").hidden = !summary.skipped;
  $("#unskip").textContent = `Bring back ${number(summary.skipped)} skipped`;
  $("#recent").hidden = !showsOneImage() || !summary.recent.length;
  fillIfChanged($("#recent div"), summary.recent, () => summary.recent.map((image) => coloured(
    element("button", { title: image.path, onclick: () => show(image.heldOut ? "measure" : "label", image) },
      element("img", { alt: "", src: source(image, SMALL) }),
      element("span", { className: "name" }, image.label)), image.label)));
  $("#table").textContent = summary.table;
  // Each flag is a block, or lines would break after its hyphens.
  fillIfChanged($("#command"), summary.command, () =>
    summary.command.split(/ (?='?--)/).flatMap((part) => [" ", element("span", {}, part)]).slice(1));
  fill($("#cautions"), summary.cautions.map((caution) => element("li", {}, caution)));
  fillIfChanged($("#names"), summary.classes, () => summary.classes.map(nameEditor));
  drawNames();
}

function nameEditor({ name, count }) {
  const field = element("input", { ariaLabel: `Name of ${name}`, maxLength: 200 });
  const remove = element("button", { type: "button", disabled: count > 0 }, "Remove");
  remove.title = count ? "Only a class without labels can be removed" : "";
  remove.onclick = () => save("remove", { name }, forgetImages);
  field.oninput = () => {
    drafts.set(name, field.value);
    drawNames();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    saveNames();
  };
  return element("form", { onsubmit }, field, element("button", {}), remove);
}

function drawNames() {
  const names = classNames(), typed = names.map((name) => drafts.get(name) ?? name);
  const plain = typed.map((name) => name.trim().toLowerCase());
  [...$("#names").children].forEach(([field, rename], position) => {
    if (field.value !== typed[position]) field.value = typed[position];
    rename.disabled = !plain[position] || typed[position] === names[position];
    const merges = plain.indexOf(plain[position]) !== plain.lastIndexOf(plain[position]);
    rename.textContent = merges && !rename.disabled ? "Merge" : "Rename";
  });
}

function drawProgress({ change, error }) {
  $("#change").textContent = change ? percent(change.share) : "–";
  $("#change-remark").textContent = change
    ? `The share of images whose guess your last ${change.labels} labels changed. It is not the error.`
    : "Shown after ten more labels. It falls as the learner settles.";
  $("#error").textContent = error ? percent(error.share) : "–";
  $("#interval").textContent = error ? `likely ${percent(error.low)} to ${percent(error.high)}` : "";
  $("#range").hidden = !error;
  $("#error-remark").textContent = error
    ? `Wrong on ${number(error.wrong)} of ${number(error.count)}, with a 95% interval.` +
      (error.skipped ? ` It leaves out ${number(error.skipped)} that you skipped.` : "")
    : "The images chosen for you are no random sample, so they cannot tell.";
  if (!error) return;
  for (const [name, share] of Object.entries({ error: error.share, low: error.low, high: error.high })) {
    $("#range").style.setProperty(`--${name}`, `${100 * share}%`);
  }
}

// Wiring

for (const button of document.querySelectorAll("button[data-view]")) button.onclick = () => show(button.dataset.view);
$("#undo").onclick = undo;
$("#skip").onclick = () => answerFor(currentImage(), "skip");
$("#unskip").onclick = () => save("unskip", {});
$("#accept").onclick = acceptGrid;
$("#edit").onclick = () => {
  drafts.clear();
  drawNames();
  $("#editor").showModal();
};
$("#done").onclick = async () => await saveNames() && $("#editor").close();
$("#finish").onclick = () => {
  $("#copy").textContent = "Copy the command";
  $("#ending").showModal();
};
$("#copy").onclick = async () => {
  await navigator.clipboard.writeText(summary.command);
  $("#copy").textContent = "Copied";
};
$("#toggle-all").onclick = () => {
  unticked = new Set(unticked.size < images.length ? images.map((image) => image.id) : []);
  drawGrid();
};
$("#wanted").oninput = drawClasses;
$("#find").onsubmit = (event) => {
  event.preventDefault();
  if (!foundClass()) return;
  $("#wanted").blur();
  pickClass(foundClass());
};
$("#new-class").oninput = $("#new-class").onpointerdown = $("#new-class").onblur = () => { staysInField = false; };
$("#add").onsubmit = async (event) => {
  event.preventDefault();
  const field = $("#new-class"), name = field.value;
  field.value = "";
  // Once labelling has begun, the next key is an answer and not another name.
  if (!name.trim() || summary.recent.length) field.blur();
  staysInField = document.activeElement === field;
  if (name.trim() && !await save("add", { name })) field.value ||= name;
};

// The second click of a double click would answer for whatever the first has brought into view.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".class, .card button, #accept, #skip, #names button")) event.stopPropagation();
}, true);
// After a click with the mouse, Enter must not press that button again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);
document.addEventListener("scroll", noteScroll);
$("#cards").addEventListener("focusin", (event) => {
  const position = [...$("#cards").children].indexOf(event.target.closest(".card"));
  if (position === selected || saving) return;
  selected = position;
  draw();
});

/** Whether a key in a field is text. Between two new names, a class's number is an answer, unless names are numbers. */
function isTyped(event) {
  const isAnswer = staysInField && summary.classes.length > 1 && summary.classes[CLASS_KEYS.indexOf(event.key)] &&
    !classNames().some((name) => /^\d/.test(name));
  if (!isAnswer && event.key !== "Escape") return true;
  event.target.value = "";
  event.target.blur();
  drawClasses();
  return false;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), { target } = event;
  // A held Enter would go on pressing whichever button has the focus.
  if (event.repeat && key === "enter") return event.preventDefault();
  if ($("dialog[open]") || event.altKey || (target.matches("input") && isTyped(event))) return;
  if (key === "enter" && target.matches("button, select")) return;
  if ((event.ctrlKey || event.metaKey) && key !== "z") return;
  // In a closed list, an arrow or a letter would choose a class, which is then saved.
  if (target.matches("select") && /^(\S|arrow.*|page.*|home|end)$/.test(key)) {
    event.preventDefault();
    if (key === "arrowdown" || key === "arrowup") target.showPicker?.();
    if (!key.startsWith("arrow")) return;
  }
  const named = summary.classes[CLASS_KEYS.indexOf(key)]?.name;
  const action = named ? () => pickClass(named) : {
    "enter": () => (view === "grid" ? acceptGrid() : markedClass().name && pickClass(markedClass().name)),
    "s": () => showsOneImage() && answerFor(currentImage(), "skip"),
    "z": undo,
    "/": () => $($("#find").hidden ? "#new-class" : "#wanted").focus(),
    "arrowright": view === "review" && (() => select(selected + 1)),
    "arrowleft": view === "review" && (() => select(selected - 1)),
  }[key];
  if (!action) return;
  event.preventDefault();
  // A key that is held down would label images unseen.
  if (!event.repeat) action();
});

// Another tab or a spreadsheet may have changed the labels meanwhile.
window.addEventListener("focus", () => saving || refresh());

draw();
await refresh();
if (!summary.classes.length) $("#new-class").focus();
