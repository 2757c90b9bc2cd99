// Requests to the server.

import { element } from "./dom.js";
import { showsOneImage, state } from "./state.js";
import { drawStatus } from "./status.js";

export const LARGE_SIDE = 900;
export const SMALL_SIDE = 320;
const OVERDUE_MS = 2500;
const token = new URLSearchParams(location.search).get("token");

export function imageUrl(image, side) {
  return url(`images/${image.id}`, { side });
}

export function get(path, query) {
  return warnIfOverdue(fetchJson(url(path, query)));
}

export function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return warnIfOverdue(fetchJson(url(path), options));
}

/** Waits for the pictures that the view would show of these images. They are offered only once they can be seen. */
export function preload(images) {
  const shown = showsOneImage() ? images.slice(0, 1) : images;
  const side = showsOneImage() ? LARGE_SIDE : SMALL_SIDE;
  return warnIfOverdue(Promise.all(shown.map((image) => loadPicture(image, side))));
}

function url(path, query = {}) {
  return `${path}?${new URLSearchParams({ token, ...query })}`;
}

async function loadPicture(image, side) {
  try {
    await element("img", { src: imageUrl(image, side) }).decode();
    state.unreadable.delete(image.id);
  } catch {
    state.unreadable.add(image.id);
  }
}

async function fetchJson(address, options) {
  let response;
  let reply;
  try {
    response = await fetch(address, options);
    reply = await response.json();
  } catch {
    throw new Error("The label command has stopped. Start it again and open its new address; earlier answers are safe.");
  }
  if (!response.ok) throw Object.assign(new Error(reply.problem), { isOutdated: response.status === 409 });
  return reply;
}

/** A late request is not given up, because the server may still save it. */
async function warnIfOverdue(request) {
  let isOverdue = false;
  const timer = setTimeout(() => {
    isOverdue = true;
    state.overdueRequests++;
    drawStatus();
  }, OVERDUE_MS);
  try {
    return await request;
  } finally {
    clearTimeout(timer);
    if (isOverdue) state.overdueRequests--;
    drawStatus();
  }
}
