"use strict";
const byId = (id) => document.getElementById(id);

// Inside a notebook the page has no folder, so a link to a file beside it would lead nowhere.
const isInNotebook = location.protocol === "about:";
if (isInNotebook) document.querySelectorAll("a.file").forEach((link) => link.removeAttribute("href"));

function reveal(hash) {
  const part = hash && byId(hash.slice(1));
  if (!part) return;
  const folded = part.closest("details");
  if (folded) folded.open = true;
  part.scrollIntoView();
}

// A link that is followed a second time does not change the address, so clicks are handled too.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  // In a notebook, following the link would load the notebook's own address into the frame.
  if (isInNotebook) event.preventDefault();
  reveal(link.hash);
});
addEventListener("hashchange", () => reveal(location.hash));
// The page's height is final only once its pictures have loaded.
addEventListener("load", () => reveal(location.hash));

function enlarge(picture) {
  const dialog = byId("enlarged");
  const description = picture.alt ?? "";
  const caption = picture.closest("figure").querySelector("figcaption").innerText;
  dialog.querySelector("img").src = picture.src ?? picture.toDataURL();
  dialog.querySelector("img").alt = description;
  dialog.querySelector("p").textContent = caption.includes(description) ? caption : `${description}\n${caption}`;
  // A figure keeps its size and scrolls, as its names could not be read if it shrank to fit.
  dialog.classList.toggle("fits", !picture.closest("#figures"));
  dialog.showModal();
}

for (const picture of document.querySelectorAll("main figure :is(img, canvas)")) {
  picture.tabIndex = 0;
  picture.classList.add("enlarges");
  picture.addEventListener("click", () => enlarge(picture));
  picture.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    // The same key would otherwise press the dialog's button.
    event.preventDefault();
    enlarge(picture);
  });
}

// Its content fills the dialog, so only the backdrop gives the dialog itself as the target. Selecting the caption
// may end on the backdrop too, so the press must have begun there.
let isPressOnBackdrop = false;
byId("enlarged").addEventListener("pointerdown", (event) => {
  isPressOnBackdrop = event.target === event.currentTarget;
});
byId("enlarged").addEventListener("click", (event) => {
  if (isPressOnBackdrop && event.target === event.currentTarget) byId("enlarged").close();
});
// A notebook's frame does not let a form close the dialog.
byId("enlarged").querySelector("button").addEventListener("click", () => byId("enlarged").close());

addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
