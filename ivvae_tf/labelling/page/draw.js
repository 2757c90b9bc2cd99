// Draws the state. A control that is built here says what it does in its `data-` attributes, which page.js reads.

import { LARGE_SIDE, SMALL_SIDE, imageUrl } from "./api.js";
import { $, element, fillIfChanged } from "./dom.js";
import { CLASS_KEYS, classNames, currentImage, hasImages, showsOneImage, state } from "./state.js";
import { drawStatus } from "./status.js";

export function draw() {
  document.body.dataset.view = state.view;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === state.view;
  drawStatus();
  if (!state.summary.table) return;

  const { heading, advice, empty } = wording();
  $("#heading").textContent = heading;
  $("#advice").textContent = advice;
  $("#empty").textContent = state.images ? empty : "Looking…";
  $("#empty").hidden = hasImages();
  $("#stage").hidden = !hasImages() || !showsOneImage();
  $("#grid").hidden = !hasImages() || state.view !== "grid";
  $("#cards").hidden = !hasImages() || state.view !== "review";
  if (!$("#stage").hidden) drawStage();
  if (!$("#grid").hidden) drawGrid();
  if (!$("#cards").hidden) drawCards();
  drawClasses();
  drawSummary();
}

function wording() {
  if (!state.summary.classes.length) {
    return {
      heading: "Name your classes",
      advice: "Type the first ones under Classes. You can add, rename and merge them at any time.",
      empty: "There is nothing to show until some images have labels.",
    };
  }
  const byView = {
    label: {
      heading: "Which class is this?",
      advice: "Pick the class or press its number. Each image is the one that teaches the most.",
      empty: "No image is left to label. If your subfolders are no classes, start again with --class_folders=none.",
    },
    grid: {
      heading: `Are these all “${state.gridClass ?? ""}”?`,
      advice: "Untick those that are not. They come back one at a time under Label.",
      empty: "No unlabelled image looks like this class yet. Under Label, give it and one other class an image each.",
    },
    review: {
      heading: "Are these labels right?",
      advice: "The likeliest mistakes come first. Each was judged without its own label.",
      empty: "No label looks wrong. Labels can be judged once two classes have a few each.",
    },
    measure: {
      heading: "Which class is this held-out image?",
      advice: "These come at random and are never learnt from, so they give an honest error. " +
        "Label 50 or more, hard ones too.",
      empty: "No held-out image is left to label.",
    },
  };
  return byView[state.view];
}

// The images

export function drawPicture(image) {
  const src = imageUrl(image, LARGE_SIDE);
  if ($("#picture").getAttribute("src") === src) return;
  const alt = state.unreadable.has(image.id) ? `${image.path} is gone or cannot be read. Skip it.` : image.path;
  // A new element, because an old one would go on showing the last image until this one has loaded.
  $("#picture").replaceWith(element("img", { id: "picture", alt, src }));
}

function drawStage() {
  const [image, ...upcoming] = state.images;
  drawPicture(image);
  $("#path").textContent = image.path;
  $("#path").title = image.path;
  for (const next of upcoming.slice(0, 2)) new Image().src = imageUrl(next, LARGE_SIDE);
}

function drawGrid() {
  const { images, unticked } = state;
  fillIfChanged($("#tiles"), images, () => images.map(buildTile));
  images.forEach((image, position) => {
    $("#tiles").children[position].ariaPressed = !unticked.has(image.id);
  });
  const ticked = images.length - unticked.size;
  $("#accept span").textContent = ticked ? `Label ${ticked} as “${state.gridClass}”` : "None of these";
  $("#accept").disabled = state.tooSoonToAnswer;
  $("#toggle-all").textContent = ticked ? "Untick all" : "Tick all";
}

function buildTile(image) {
  const picture = element("img", { alt: image.path, src: imageUrl(image, SMALL_SIDE) });
  const tile = element("button", { className: "tile", title: image.path }, picture);
  tile.dataset.id = image.id;
  return tile;
}

function drawCards() {
  fillIfChanged($("#cards"), [state.images, classNames()], () => state.images.map(buildCard));
  [...$("#cards").children].forEach((card, position) => {
    card.ariaCurrent = position === state.selectedCard;
  });
}

function buildCard(image, position) {
  const change = element("button", {}, `Change to ${image.guess}`);
  change.dataset.name = image.guess;
  const keep = element("button", {}, `Keep ${image.label}`);
  keep.dataset.name = image.label;
  const otherNames = classNames().filter((name) => name !== image.label && name !== image.guess);
  const others = element("select", { ariaLabel: "Another class", hidden: !otherNames.length },
    new Option("Another class…", ""),
    ...otherNames.map((name) => new Option(name, name)));

  const card = element("article", { className: "card" },
    element("img", { alt: image.path, src: imageUrl(image, SMALL_SIDE) }),
    element("div", {},
      element("p", {}, "Labelled ", element("strong", {}, image.label)),
      element("p", { className: "path", title: image.path }, image.path),
      change, keep, others));
  card.dataset.position = position;
  return card;
}

// The classes

function searchText() {
  return $("#wanted").value.trim().toLowerCase();
}

/** The classes whose names hold what is typed under "Find a class", the best match first. */
function matchingClasses() {
  const typed = searchText();
  const rank = (entry) => {
    const name = entry.name.toLowerCase();
    if (name === typed) return 0;
    return name.startsWith(typed) ? 1 : 2;
  };
  const matches = state.summary.classes.filter((entry) => entry.name.toLowerCase().includes(typed));
  return matches.sort((first, second) => rank(first) - rank(second));
}

export function foundClass() {
  return searchText() ? matchingClasses()[0]?.name : undefined;
}

/** The class that Enter stands for, and the tag that says so. */
export function markedClass() {
  const image = currentImage();
  if (foundClass()) return { name: foundClass(), tag: "↵" };
  if (state.view === "grid") return { name: state.gridClass, tag: "" };
  if (state.view === "review") return { name: image?.label, tag: "keep ↵" };
  if (image?.label) return { name: image.label, tag: "now ↵" };
  return { name: image?.guess, tag: "guess ↵" };
}

export function drawClasses() {
  const { classes } = state.summary;
  const shown = matchingClasses();
  const marked = markedClass();
  const largestCount = Math.max(1, ...classes.map((entry) => entry.count));
  fillIfChanged($("#classes"), [shown, marked], () => shown.map((entry) => buildClass(entry, marked, largestCount)));
  $("#class-heading").textContent = state.view === "grid" ? "Show likely images of" : "Classes";
  // Hiding a field that has the focus would turn the next letters into shortcuts.
  const isSearching = $("#wanted").value || document.activeElement === $("#wanted");
  $("#find").hidden = classes.length <= CLASS_KEYS.length && !isSearching;
  $("#found").textContent = searchResultText();
  $("#edit").hidden = !classes.length;
}

function searchResultText() {
  if (!searchText()) return "";
  if (!foundClass()) return "No class has that in its name. You can add one below.";
  if (state.view === "grid") return `Enter shows the images like “${foundClass()}”.`;
  return `Enter labels the image as “${foundClass()}”.`;
}

function buildClass({ name, count }, marked, largestCount) {
  const isMarked = name === marked.name;
  const button = element("button", { className: isMarked ? "class marked" : "class", title: name },
    element("span", { className: "key" }, CLASS_KEYS[classNames().indexOf(name)] ?? ""),
    element("span", { className: "name" }, name),
    element("span", { className: "tag" }, isMarked ? marked.tag : ""),
    element("span", { className: "count" }, formatNumber(count)));
  button.dataset.name = name;
  button.style.setProperty("--share", `${100 * count / largestCount}%`);
  setClassColour(button, name);
  return button;
}

function setClassColour(node, name) {
  // Steps of the golden angle keep neighbours in the list far apart in hue.
  const hue = 250 + 137.5 * classNames().indexOf(name);
  node.style.setProperty("--colour", `oklch(0.78 0.13 ${hue})`);
}

// The counts and the progress

function drawSummary() {
  const { summary } = state;
  $("#labelled").textContent = formatNumber(summary.labelled);
  $("#total").textContent = `of ${formatNumber(summary.total)} ${summary.total === 1 ? "image" : "images"}`;
  $("#undo").disabled = !summary.undo;
  $("#undo").title = summary.undo ? `Undo: ${summary.undo.text}` : "";
  $("#redo").disabled = !summary.redo;
  $("#redo").title = summary.redo ? `Redo: ${summary.redo.text}` : "";
  $("#unskip").hidden = !summary.skipped;
  $("#unskip").textContent = `Bring back ${formatNumber(summary.skipped)} skipped`;
  $("#recent").hidden = !showsOneImage() || !summary.recent.length;
  fillIfChanged($("#recent div"), summary.recent, () => summary.recent.map(buildRecentAnswer));
  $("#table").textContent = summary.table;
  fillIfChanged($("#command"), summary.command, () => buildCommand(summary.command));
  $("#cautions").replaceChildren(...summary.cautions.map((caution) => element("li", {}, caution)));
}

function buildRecentAnswer(image, position) {
  const button = element("button", { title: image.path },
    element("img", { alt: "", src: imageUrl(image, SMALL_SIDE) }),
    element("span", { className: "name" }, image.label));
  button.dataset.position = position;
  setClassColour(button, image.label);
  return button;
}

/** Each flag is a block, or lines would break after its hyphens. */
function buildCommand(command) {
  const nodes = [];
  for (const part of command.split(/ (?='?--)/)) {
    if (nodes.length) nodes.push(" ");
    nodes.push(element("span", {}, part));
  }
  return nodes;
}

export function drawProgress({ change, error }) {
  $("#change").textContent = change ? formatPercent(change.share) : "–";
  $("#change-remark").textContent = change
    ? `The share of images whose guess your last ${change.labels} labels changed. It is not the error.`
    : "Shown after ten more labels. It falls as the learner settles.";

  $("#range").hidden = !error;
  if (!error) {
    $("#error").textContent = "–";
    $("#interval").textContent = "";
    $("#error-remark").textContent = "The images chosen for you are no random sample, so they cannot tell.";
    return;
  }
  let remark = `Wrong on ${formatNumber(error.wrong)} of ${formatNumber(error.count)}, with a 95% interval.`;
  if (error.skipped) remark += ` It leaves out ${formatNumber(error.skipped)} that you skipped.`;
  $("#error").textContent = formatPercent(error.share);
  $("#interval").textContent = `likely ${formatPercent(error.low)} to ${formatPercent(error.high)}`;
  $("#error-remark").textContent = remark;
  $("#range").style.setProperty("--error", `${100 * error.share}%`);
  $("#range").style.setProperty("--low", `${100 * error.low}%`);
  $("#range").style.setProperty("--high", `${100 * error.high}%`);
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

function formatPercent(share) {
  return `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
}
