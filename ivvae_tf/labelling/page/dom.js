// Helpers for building the page. Names and paths reach it only as text nodes and properties, never as markup.

export function $(selector) {
  return document.querySelector(selector);
}

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Whether the middle of a node is within the window. */
export function isOnScreen(node) {
  const { top, bottom } = node.getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > 0 && middle < innerHeight;
}

const drawnData = new Map();

/**
 * Replaces a node's children with those that `build` gives, and keeps the keyboard's place among their controls.
 * It does so only if the data have changed, because a button that is replaced in mid-click loses the click.
 */
export function fillIfChanged(parent, data, build) {
  const serialised = JSON.stringify(data);
  if (drawnData.get(parent) === serialised) return;
  drawnData.set(parent, serialised);
  const controls = () => [...parent.querySelectorAll("button, input, select")];
  const focused = controls().indexOf(document.activeElement);
  parent.replaceChildren(...build());
  controls()[focused]?.focus();
}
