
{
  const map = JSON.parse(byId("map-data").textContent);
  const plot = byId("map-plot");
  // Okabe and Ito's colours, which most people can tell apart. Further groups step round the hues.
  const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800"];
  const SEVERITY_COLOURS = { 2: ["#56b4e9", "#d55e00"], 3: ["#56b4e9", "#e69f00", "#d55e00"] };
  const NO_GROUP = { name: "no label", colour: "#9aa3b2" };
  const MAX_LEGEND_ENTRIES = 24;
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  const places = map.places.map(([x, y]) => [x, 0.7 * y]);
  const dots = places.map(([x, y]) => {
    const dot = document.createElementNS(plot.namespaceURI, "circle");
    dot.setAttribute("cx", x);
    dot.setAttribute("cy", y);
    dot.setAttribute("r", places.length > 500 ? 5 : 8);
    return plot.appendChild(dot);
  });
  // The ring is apart from the dots, so that none of them can cover it.
  const ring = plot.appendChild(document.createElementNS(plot.namespaceURI, "ellipse"));
  let current = 0;
  let isChosen = false;

  function colourOf({ groups, ordered }, id) {
    if (id < 0) return NO_GROUP.colour;
    if (ordered) return SEVERITY_COLOURS[groups.length][id];
    return COLOURS[id] ?? `hsl(${id * 137.5} 65% ${35 + (id % 3) * 12}%)`;
  }

  function groupName({ title, groups }, id) {
    return groups[id] ?? (title === "Doubt" ? "no training label" : NO_GROUP.name);
  }

  function paint() {
    const colouring = map.colourings[byId("map-colouring").selectedIndex];
    dots.forEach((dot, index) => dot.setAttribute("fill", colourOf(colouring, colouring.ids[index])));
    // The few that matter must not lie under the many that do not.
    const layer = (index) => (colouring.ordered ? colouring.ids[index] : Math.min(colouring.ids[index], 0));
    const bottomFirst = [...dots.keys()].sort((first, second) => layer(first) - layer(second));
    ring.before(...bottomFirst.map((index) => dots[index]));

    const present = [...new Set(colouring.ids)].sort((first, second) => first - second);
    const entries = present.slice(0, MAX_LEGEND_ENTRIES).map((id) => {
      const entry = document.createElement("li");
      entry.textContent = groupName(colouring, id);
      entry.style.borderColor = colourOf(colouring, id);
      return entry;
    });
    const more = present.length - entries.length;
    byId("map-legend").replaceChildren(...entries, more ? `and ${more} more` : "");
  }

  function show(index) {
    current = index;
    ring.setAttribute("cx", places[index][0]);
    ring.setAttribute("cy", places[index][1]);
    const percent = (cell) => `${(100 * cell) / (map.across - 1)}%`;
    byId("map-picture").style.backgroundPosition = `${percent(index % map.across)} ${percent(Math.floor(index / map.across))}`;
    const name = document.createElement("b");
    name.textContent = map.names[index];
    const lines = map.colourings.map((colouring) => `\n${colouring.title}: ${groupName(colouring, colouring.ids[index])}`);
    byId("map-words").replaceChildren(name, lines.join(""));
  }

  function setChosen(value) {
    isChosen = value;
    ring.classList.toggle("chosen", value);
    byId("map-release").disabled = !value;
  }

  function cheapestDot(cost) {
    const costs = places.map(cost);
    const least = Math.min(...costs);
    return least < Infinity ? costs.indexOf(least) : current;
  }

  function dotAt(event) {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    return cheapestDot(([x, y]) => Math.hypot(x - pointer.x, y - pointer.y));
  }

  function dotToward([stepX, stepY]) {
    const [fromX, fromY] = places[current];
    return cheapestDot(([x, y]) => {
      const ahead = (x - fromX) * stepX + (y - fromY) * stepY;
      return ahead > 0 ? 2 * Math.hypot(x - fromX, y - fromY) - ahead : Infinity;
    });
  }

  plot.addEventListener("pointermove", (event) => {
    if (!isChosen) show(dotAt(event));
  });
  plot.addEventListener("click", (event) => {
    show(dotAt(event));
    setChosen(true);
  });
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") setChosen(false);
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    show(dotToward(ARROWS[event.key]));
    setChosen(true);
  });
  byId("map-release").addEventListener("click", () => setChosen(false));
  byId("map-colouring").addEventListener("input", paint);
  addEventListener("pageshow", paint);

  ring.setAttribute("rx", 13);
  ring.setAttribute("ry", 13);
  byId("map-picture").style.backgroundImage = `url(${map.sheet})`;
  byId("map-picture").style.backgroundSize = `${100 * map.across}%`;
  paint();
  show(0);
  setChosen(false);
}
