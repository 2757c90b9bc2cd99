// Keeps the state in step with the server: fetches what to show, and saves changes in order.

import { get, post, preload } from "./api.js";
import { $ } from "./dom.js";
import { draw, drawProgress } from "./draw.js";
import { classNames, forgetImages, hasImages, showsOneImage, state } from "./state.js";
import { clearProblem, drawStatus, showProblem } from "./status.js";

// Nobody can have looked at an image or a grid in less time, so an answer that comes sooner is a slip.
export const GLANCE_MS = 200;
const GRID_GLANCE_MS = 600;

let latestRequest = 0; // A reply to any earlier one is dropped.
let saveQueue = Promise.resolve();
let glanceTimer;

/** Switches to a view, which starts with `firstImage` if one is given. */
export async function showView(view, firstImage = null) {
  state.view = view;
  history.replaceState(null, "", `#${view}`);
  forgetImages();
  clearProblem();
  draw();
  if (firstImage) {
    const request = ++latestRequest;
    await preload([firstImage]);
    if (request !== latestRequest) return;
    state.images = [firstImage];
    draw();
    $("#picture").scrollIntoView({ block: "nearest" });
  }
  await refresh();
}

export function showGrid(className) {
  state.gridClass = className;
  return showView("grid");
}

/** Fetches the refitted learner's offer. What the person is looking at stays, so that no key hits another image. */
export async function refresh() {
  const request = ++latestRequest;
  // A grid or a review that is on show stays as it is, so nothing new need be found for it.
  const view = hasImages() && !showsOneImage() ? "none" : state.view;
  const query = view === "grid" && state.gridClass ? { name: state.gridClass } : {};
  let reply;
  try {
    reply = await get(`views/${view}`, query);
  } catch (error) {
    // That an answer was not saved matters more.
    if (request === latestRequest && state.problem?.source !== "answer") showProblem(error.message, "refresh");
    return;
  }
  if (!hasImages()) await preload(reply.images);
  if (request !== latestRequest) return;

  if (state.problem?.source === "refresh") clearProblem();
  state.summary = reply.summary;
  const names = classNames();
  if (state.view === "grid" && names.length && !names.includes(state.gridClass)) return showGrid(names[0]);
  takeOffer(reply.images);
  drawProgress(reply.progress);
  draw();
}

function takeOffer(offer) {
  if (showsOneImage()) {
    const onShow = state.images?.[0];
    state.images = onShow ? [onShow, ...offer.filter((image) => image.id !== onShow.id)] : offer;
    return;
  }
  if (hasImages()) return;
  state.images = offer.filter((image) => !state.unreadable.has(image.id));
  if (state.view === "grid" && state.gridFollowsAnswer) {
    $("#heading").scrollIntoView({ block: "nearest" });
    ignoreAnswersFor(GRID_GLANCE_MS);
  }
  state.gridFollowsAnswer = false;
}

export function ignoreAnswersFor(milliseconds) {
  state.tooSoonToAnswer = true;
  clearTimeout(glanceTimer);
  glanceTimer = setTimeout(() => {
    state.tooSoonToAnswer = false;
    $("#accept").disabled = false;
  }, milliseconds);
}

/** Sends a change after those before it, and calls `moveOn` only once it is on disk. Resolves to whether it is. */
export function save(action, body, moveOn = () => {}) {
  const classesInView = classNames();
  state.pendingSaves++;
  drawStatus();
  saveQueue = saveQueue.then(() => send(action, { classes: classesInView, ...body }, moveOn));
  return saveQueue;
}

export function allSaved() {
  return saveQueue;
}

async function send(action, body, moveOn) {
  latestRequest++;
  try {
    const reply = await post(action, body);
    state.lastSaveFailed = false;
    clearProblem();
    await moveOn(reply);
    state.summary = reply.summary;
    return true;
  } catch (error) {
    state.lastSaveFailed = true;
    showProblem(`Not saved. ${error.message}`);
    if (error.isOutdated) forgetImages();
    return false;
  } finally {
    state.pendingSaves--;
    draw();
    refresh();
  }
}
