// Connects the page's controls to the actions, and starts it.

import * as actions from "./actions.js";
import { $ } from "./dom.js";
import { draw, drawClasses, foundClass } from "./draw.js";
import { cancelEditing, finishEditing, openEditor } from "./editor.js";
import { onKeyDown } from "./keyboard.js";
import { state } from "./state.js";
import { drawStatus } from "./status.js";
import { refresh, save, showView } from "./sync.js";

/** Handles the clicks on whatever fits `selector` within a list that is drawn again and again. */
function onClickWithin(list, selector, handle) {
  $(list).addEventListener("click", (event) => {
    const node = event.target.closest(selector);
    if (node) handle(node, event);
  });
}

function cardPosition(node) {
  return Number(node.closest(".card").dataset.position);
}

// The header and the progress

for (const tab of document.querySelectorAll("button[data-view]")) tab.onclick = () => showView(tab.dataset.view);
$("#undo").onclick = actions.undo;
$("#redo").onclick = actions.redo;
$("#unskip").onclick = () => save("unskip", {});
$("#finish").onclick = () => {
  $("#copy").textContent = "Copy the command";
  $("#ending").showModal();
};
$("#copy").onclick = async () => {
  await navigator.clipboard.writeText(state.summary.command);
  $("#copy").textContent = "Copied";
};

// The images

$("#skip").onclick = actions.skip;
onClickWithin("#recent", "button", (button) => {
  const image = state.summary.recent[button.dataset.position];
  showView(image.heldOut ? "measure" : "label", image);
});

$("#accept").onclick = actions.acceptGrid;
$("#toggle-all").onclick = actions.toggleAllTiles;
onClickWithin("#tiles", ".tile", (tile) => actions.toggleTile(Number(tile.dataset.id)));
document.addEventListener("scroll", actions.noteGridScroll);

onClickWithin("#cards", "img", (picture) => actions.selectCard(cardPosition(picture)));
onClickWithin("#cards", "button", (button) => actions.label(state.images[cardPosition(button)], button.dataset.name));
$("#cards").addEventListener("change", ({ target }) => {
  if (target.value) actions.label(state.images[cardPosition(target)], target.value);
  target.value = "";
});
$("#cards").addEventListener("focusin", ({ target }) => {
  if (cardPosition(target) === state.selectedCard || state.pendingSaves) return;
  state.selectedCard = cardPosition(target);
  draw();
});

// The classes. Both fields keep the focus after Enter, so that the next name is text too.

onClickWithin("#classes", ".class", (button, event) => {
  actions.pickClass(button.dataset.name, { byPointer: event.detail > 0 });
});
$("#wanted").oninput = drawClasses;
$("#find").onsubmit = (event) => {
  event.preventDefault();
  if (foundClass()) actions.pickClass(foundClass());
};
$("#add").onsubmit = async (event) => {
  event.preventDefault();
  const field = $("#new-class");
  const name = field.value;
  field.value = "";
  field.focus();
  if (!name.trim()) return;
  const isSaved = await save("add", { name });
  if (!isSaved && !field.value) field.value = name;
};
$("#edit").onclick = openEditor;
$("#done").onclick = finishEditing;
$("#cancel").onclick = cancelEditing;

// The whole page

document.addEventListener("keydown", onKeyDown);
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button || event.detail === 0) return;
  // After a click with the mouse, Enter must not press that button again.
  button.blur();
  // The second click of a double click would act on whatever the first has brought up.
  if (event.detail > 1 && !button.matches(".tile, #add button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = drawStatus;
// Another tab or a spreadsheet may have changed the labels meanwhile.
window.addEventListener("focus", () => {
  if (!state.pendingSaves) refresh();
});

draw();
await refresh();
if (!state.summary.classes.length) $("#new-class").focus();
