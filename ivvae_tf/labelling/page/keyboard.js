// The keyboard's shortcuts. A text field keeps every key until the person leaves it.

import { acceptGrid, ensureInView, pickClass, redo, selectCard, skip, undo } from "./actions.js";
import { $ } from "./dom.js";
import { drawClasses, markedClass } from "./draw.js";
import { CLASS_KEYS, classNames, showsOneImage, state } from "./state.js";

export function onKeyDown(event) {
  const key = event.key.toLowerCase();
  const { target } = event;
  // A held Enter would go on pressing whichever button has the focus.
  if (event.repeat && key === "enter") {
    event.preventDefault();
    return;
  }
  if ($("dialog[open]") || event.isComposing) return;
  if (target.matches("input")) {
    onKeyInField(event);
    return;
  }
  if (target.matches("#add button") && /^\S$/u.test(key)) {
    $("#new-class").focus();
    return;
  }
  if (key === "enter" && target.matches("button, select")) return;
  // In a closed list, an arrow or a letter would choose a class, which is then saved.
  if (target.matches("select") && !hasModifier(event) && /^(\S|arrow.*|page.*|home|end)$/.test(key)) {
    event.preventDefault();
    if (key === "arrowdown" || key === "arrowup") target.showPicker?.();
    if (!key.startsWith("arrow")) return;
  }

  const shortcut = shortcutFor(event);
  if (shortcut) {
    event.preventDefault();
    // A key that is held down would label images unseen.
    if (!event.repeat) shortcut();
  } else if (/^\p{L}$/u.test(event.key) && !hasModifier(event)) {
    // Any other letter starts a name, whose later letters must not act as shortcuts.
    $("#new-class").focus();
  }
}

function onKeyInField(event) {
  const field = event.target;
  if (event.key === "Escape") {
    field.value = "";
    field.blur();
    drawClasses();
  } else if (event.key === "/" && field === $("#wanted") && !field.value) {
    // The key that leads to this field, pressed again for the next image.
    event.preventDefault();
  }
}

function hasModifier(event) {
  return event.ctrlKey || event.metaKey || event.altKey;
}

function shortcutFor(event) {
  const key = event.key.toLowerCase();
  if (key === "z" && !event.altKey) return event.shiftKey ? redo : undo;
  if (hasModifier(event)) return null;

  const className = classNames()[CLASS_KEYS.indexOf(key)];
  if (className) return () => pickClass(className);
  if (key === "enter") return acceptMarked;
  if (key === "s" && showsOneImage()) return () => ensureInView() && skip();
  if (key === "/") return () => $($("#find").hidden ? "#new-class" : "#wanted").focus();
  if (key === "arrowright" && state.view === "review") return () => selectCard(state.selectedCard + 1);
  if (key === "arrowleft" && state.view === "review") return () => selectCard(state.selectedCard - 1);
  return null;
}

function acceptMarked() {
  if (state.view === "grid") {
    if (ensureInView()) acceptGrid();
    return;
  }
  const { name } = markedClass();
  if (name) pickClass(name);
}
