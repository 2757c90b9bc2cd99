
const data = JSON.parse(byId("explorer-data").textContent);
const sheets = data.images.map(({ sheet }) => {
  const image = new Image();
  image.onload = draw;
  image.src = sheet;
  return image;
});
const chosenImage = () => Number(document.querySelector("#images :checked").value);

// A sheet has a row for each class, and a run of columns for each dimension.
function draw() {
  const image = data.images[chosenImage()];
  const sheet = sheets[chosenImage()];
  const dimension = byId("dimension").selectedIndex;
  const step = byId("shift").valueAsNumber;
  const shift = data.shifts[step];
  byId("input").src = image.input;
  byId("answer").textContent = image.answer;
  byId("drawn-as").textContent = `Redrawn as ${data.classes[byId("class").selectedIndex]}`;
  const value = (image.style[dimension] + shift).toFixed(2) + (shift ? "" : " (the image's own)");
  byId("value").textContent = value;
  byId("shift").setAttribute("aria-valuetext", value);
  if (!sheet.naturalWidth) return;

  const width = sheet.naturalWidth / (data.dimensions.length * data.shifts.length);
  const height = sheet.naturalHeight / data.classes.length;
  const canvas = byId("drawn");
  canvas.width = width;
  canvas.height = height;
  const left = (dimension * data.shifts.length + step) * width;
  const top = byId("class").selectedIndex * height;
  canvas.getContext("2d").drawImage(sheet, -left, -top);
}

function showOwnClass() {
  byId("class").selectedIndex = data.images[chosenImage()].own_class;
}

byId("images").addEventListener("input", showOwnClass);
byId("explorer").addEventListener("input", draw);
// After Back, the browser restores the controls late and fires no input event.
addEventListener("pageshow", draw);
draw();
