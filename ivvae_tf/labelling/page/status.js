// Says whether the last answer is saved, and what is wrong.

import { $ } from "./dom.js";
import { state } from "./state.js";

const NOT_SAVED_YET = "Not saved yet: the label command is not answering. Further answers are ignored until it does. " +
  "Look at its terminal, and at the connection if it runs elsewhere.";
const NOT_ANSWERING = "The label command is not answering yet. It may be busy. If this lasts, look at its terminal.";

export function showProblem(text, source = "answer") {
  state.problem = { text, source };
  drawStatus();
}

export function clearProblem() {
  state.problem = null;
  drawStatus();
}

export function drawStatus() {
  const problem = problemText();
  for (const banner of document.querySelectorAll(".problem")) {
    // An open dialog covers the page's banner, and has its own.
    banner.hidden = !problem || banner.closest("dialog") !== $("dialog[open]");
    setText(banner, problem);
  }
  setText($("#saved"), savedText());
}

function problemText() {
  if (state.overdueRequests) return state.pendingSaves ? NOT_SAVED_YET : NOT_ANSWERING;
  return state.problem?.text ?? "";
}

function savedText() {
  const { undo, redo } = state.summary;
  if (state.pendingSaves) return "Saving…";
  if (state.lastSaveFailed) return "Your last answer was not saved.";
  if (redo) return `Undone: ${redo.text}.`;
  if (undo) return `Saved: ${undo.text}.`;
  return "Each answer is saved as you give it.";
}

/** A screen reader would announce the same text again. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
