
// Inside a notebook the page has no folder, so a link to a file beside it would lead nowhere.
if (location.protocol === "about:") document.querySelectorAll("a.file").forEach((link) => link.removeAttribute("href"));

document.querySelector("nav").addEventListener("click", (event) => {
  if (!event.target.hash) return;
  const part = Object.assign(byId(event.target.hash.slice(1)), { open: true });
  // In a notebook, following the link would load the notebook's own address into the frame.
  if (location.protocol === "about:") event.preventDefault();
  part.scrollIntoView();
});

function enlarge(picture) {
  const dialog = byId("enlarged");
  dialog.querySelector("img").src = picture.src ?? picture.toDataURL();
  dialog.querySelector("p").textContent = picture.alt ?? "";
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
byId("enlarged").addEventListener("click", () => byId("enlarged").close());
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
