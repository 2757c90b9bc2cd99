// What the person can do with the images.

import { preload } from "./api.js";
import { $, isOnScreen } from "./dom.js";
import { draw, drawClasses, drawPicture } from "./draw.js";
import { currentImage, forgetImages, hasImages, showsOneImage, state } from "./state.js";
import { showProblem } from "./status.js";
import { GLANCE_MS, ignoreAnswersFor, save, showGrid } from "./sync.js";

/** An answer given now is a slip, or is meant for an image that the person has not seen yet. */
function isBusy() {
  return state.pendingSaves > 0 || state.tooSoonToAnswer;
}

/** Whether what a key would answer for is on the screen. If it is not, it is scrolled there. */
export function ensureInView() {
  if (!hasImages()) return true;
  let nodes = [$("#picture")];
  if (state.view === "grid") nodes = [...$("#tiles").children];
  if (state.view === "review") nodes = [$("#cards").children[state.selectedCard].querySelector("img")];
  if (nodes.some(isOnScreen)) return true;
  nodes[0].scrollIntoView({ block: "nearest" });
  ignoreAnswersFor(GLANCE_MS);
  return false;
}

// One image

export function label(image, name) {
  if (name === image?.label) answer(image, "keep");
  else answer(image, "label", { name });
}

export function skip() {
  if (showsOneImage()) answer(currentImage(), "skip");
}

/**
 * Gives the image on show that class, or shows the class's grid.
 * On a small screen the list of classes may lie below the picture, so a pointer need not have the picture in view.
 */
export function pickClass(name, { byPointer = false } = {}) {
  if (state.view !== "grid") {
    const mayBeOutOfView = byPointer && showsOneImage();
    if (!mayBeOutOfView && !ensureInView()) return;
  }
  $("#wanted").value = "";
  drawClasses();
  if (state.view === "grid") showGrid(name);
  else label(currentImage(), name);
}

function answer(image, action, body = {}) {
  if (!image || isBusy()) return;
  if (action !== "skip" && state.unreadable.has(image.id)) {
    showProblem(`${image.path} cannot be shown. Skip it.`);
    return;
  }
  save(action, { images: [image.id], labels: [image.label ?? ""], ...body }, () => moveOnFrom(image));
}

async function moveOnFrom(answered) {
  const offered = state.images;
  const rest = (offered ?? []).filter((image) => image.id !== answered.id);
  await preload(rest);
  if (showsOneImage()) {
    // The next picture comes at once. The rest of the page follows when it may be answered.
    if (state.images === offered && rest.length) drawPicture(rest[0]);
    if (!isOnScreen($("#picture"))) $("#picture").scrollIntoView({ block: "nearest" });
  }
  await new Promise((resolve) => setTimeout(resolve, GLANCE_MS));
  if (state.images !== offered || !rest.length) {
    forgetImages();
    return;
  }
  state.images = rest;
  state.selectedCard = Math.min(state.selectedCard, rest.length - 1);
}

// The grid

export function toggleTile(id) {
  if (state.unticked.has(id)) state.unticked.delete(id);
  else state.unticked.add(id);
  draw();
}

export function toggleAllTiles() {
  const anyIsTicked = state.unticked.size < state.images.length;
  state.unticked = new Set(anyIsTicked ? state.images.map((image) => image.id) : []);
  draw();
}

export function noteGridScroll() {
  if (state.view === "grid" && hasImages() && isOnScreen($("#tiles").lastChild)) state.gridEndWasSeen = true;
}

export function acceptGrid() {
  if (!hasImages() || isBusy()) return;
  noteGridScroll();
  const hiddenBelow = $("#accept").getBoundingClientRect().bottom - innerHeight;
  if (!state.gridEndWasSeen && hiddenBelow > 0) {
    scrollBy(0, Math.min(hiddenBelow + 16, 0.8 * innerHeight));
    return;
  }
  const ticked = state.images.map((image) => image.id).filter((id) => !state.unticked.has(id));
  save("label", { images: ticked, name: state.gridClass, rejected: [...state.unticked] }, () => {
    forgetImages();
    state.gridFollowsAnswer = true;
  });
}

// The review

export function selectCard(position) {
  if (state.view !== "review" || !hasImages() || state.pendingSaves) return;
  state.selectedCard = Math.max(0, Math.min(position, state.images.length - 1));
  draw();
  const card = $("#cards").children[state.selectedCard];
  // Enter would press a button of the card that was left.
  if (!card.contains(document.activeElement)) document.activeElement.blur();
  card.scrollIntoView({ block: "nearest" });
}

// Undo and redo

export async function undo() {
  if (!state.summary.undo || state.pendingSaves) return;
  await save("undo", { step: state.summary.undo.step }, (reply) => showAgain(reply.images[0]));
  if (showsOneImage() && hasImages()) $("#picture").scrollIntoView({ block: "nearest" });
}

export function redo() {
  if (!state.summary.redo || state.pendingSaves) return;
  save("redo", { step: state.summary.redo.step }, forgetImages);
}

async function showAgain(image) {
  const belongsToView = () => image && state.view === (image.heldOut ? "measure" : "label");
  if (belongsToView()) await preload([image]);
  forgetImages();
  // The view may have changed while the picture loaded.
  if (belongsToView()) state.images = [image];
}
