// The dialog that renames, merges and removes classes.

import { $, element, fillIfChanged } from "./dom.js";
import { classNames, forgetImages, state } from "./state.js";
import { clearProblem, drawStatus } from "./status.js";
import { allSaved, save } from "./sync.js";

const typedNames = new Map(); // By class, the new names that are not saved yet.
const toRemove = new Set();
let savedSteps = []; // The numbers of the steps that were saved since the dialog opened.

export function openEditor() {
  typedNames.clear();
  toRemove.clear();
  savedSteps = [];
  drawEditor();
  $("#editor").showModal();
  drawStatus();
}

export async function finishEditing() {
  if (await saveEdits()) $("#editor").close();
  else drawEditor();
}

/** Closes the dialog, and takes back what its Rename and Merge buttons have saved. */
export async function cancelEditing() {
  await allSaved();
  clearProblem();
  while (savedSteps.length) {
    const isUndone = await save("undo", { step: savedSteps.pop() }, forgetImages);
    if (!isUndone) break;
  }
  $("#editor").close();
}

/** Resolves to whether no edit is left unsaved. Removals come first, so that their names are free. */
async function saveEdits() {
  await allSaved();
  for (const name of classNames().filter((name) => toRemove.has(name))) {
    if (!await saveStep("remove", { name })) return false;
    toRemove.delete(name);
  }
  const renamed = classNames().filter((name) => nameInField(name) !== name);
  if (renamed.length) {
    const names = Object.fromEntries(renamed.map((name) => [name, nameInField(name)]));
    if (!await saveStep("rename", { names })) return false;
    for (const name of renamed) typedNames.delete(name);
  }
  return true;
}

function saveStep(action, body) {
  return save(action, body, (reply) => {
    savedSteps.push(reply.summary.undo.step);
    forgetImages();
  });
}

function nameInField(name) {
  return typedNames.get(name) ?? name;
}

function drawEditor() {
  const { classes } = state.summary;
  fillIfChanged($("#names"), classes, () => classes.map(buildRow));
  for (const row of $("#names").children) updateRow(row);
}

function buildRow({ name, count }) {
  const field = element("input", { ariaLabel: `Name of ${name}`, maxLength: 200 });
  field.oninput = () => {
    typedNames.set(name, field.value);
    drawEditor();
  };
  const remove = element("button", { type: "button", disabled: count > 0 });
  remove.title = count ? "Only a class without labels can be removed" : "";
  remove.onclick = () => {
    if (toRemove.has(name)) toRemove.delete(name);
    else toRemove.add(name);
    drawEditor();
  };
  const row = element("form", {}, field, element("button", {}), remove);
  row.dataset.name = name;
  row.onsubmit = async (event) => {
    event.preventDefault();
    await saveEdits();
    drawEditor();
  };
  return row;
}

function updateRow(row) {
  const [field, rename, remove] = row.children;
  const { name } = row.dataset;
  const typed = nameInField(name);
  if (field.value !== typed) field.value = typed;
  field.disabled = toRemove.has(name);
  rename.disabled = field.disabled || !typed.trim() || typed === name;
  rename.textContent = !rename.disabled && wouldMerge(name) ? "Merge" : "Rename";
  remove.textContent = toRemove.has(name) ? "Keep" : "Remove";
}

function wouldMerge(name) {
  const plainName = (className) => nameInField(className).trim().toLowerCase();
  return classNames().some((other) => other !== name && !toRemove.has(other) && plainName(other) === plainName(name));
}
