
{
  const map = JSON.parse(byId("map-data").textContent);
  const plot = byId("map-plot");
  const PLAIN = { "no training label": "#9aa3b2", near: "#9aa3b2", far: "#d55e00", "doubted label": "#d55e00" };
  // Okabe and Ito's colours, which most people can tell apart. Further groups step round the hues.
  const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800"];
  const MOST_IN_LEGEND = 24;
  const dots = map.places.map(([x, y]) => {
    const dot = document.createElementNS(plot.namespaceURI, "circle");
    Object.entries({ cx: x, cy: 0.7 * y, r: map.places.length > 500 ? 5 : 8 }).forEach((pair) => dot.setAttribute(...pair));
    return plot.appendChild(dot);
  });
  let current = 0;

  function paint() {
    const { ids, groups } = map.colourings[byId("map-colouring").selectedIndex];
    const isPlain = byId("map-colouring").selectedIndex > 0 && groups.some((name) => Object.hasOwn(PLAIN, name));
    const colours = groups.map(
      (name, id) => (isPlain && Object.hasOwn(PLAIN, name) && PLAIN[name]) || COLOURS[id] || `hsl(${id * 137.5} 65% ${35 + (id % 3) * 12}%)`,
    );
    dots.forEach((dot, index) => {
      dot.setAttribute("fill", colours[ids[index]]);
      // The few that matter must not lie under the many that do not.
      if (isPlain && colours[ids[index]] === PLAIN.near) plot.prepend(dot);
    });
    const entries = groups.slice(0, MOST_IN_LEGEND).map((name, id) => {
      const entry = Object.assign(document.createElement("li"), { textContent: name });
      entry.style.borderColor = colours[id];
      return entry;
    });
    byId("map-legend").replaceChildren(...entries, groups.length > entries.length ? `and ${groups.length - entries.length} more` : "");
  }

  function show(index) {
    dots[current].classList.remove("current");
    dots[(current = index)].classList.add("current");
    const [column, row] = [index % map.across, Math.floor(index / map.across)].map((at) => (100 * at) / (map.across - 1));
    byId("map-picture").style.backgroundPosition = `${column}% ${row}%`;
    const lines = map.colourings.map(({ title, ids, groups }) => `${title}: ${groups[ids[index]]}`);
    byId("map-words").textContent = [map.names[index], ...lines].join("\n");
  }

  function nearest(cost) {
    const costs = map.places.map(cost);
    const least = Math.min(...costs);
    return least < Infinity ? costs.indexOf(least) : current;
  }

  function point(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    show(nearest(([x, y]) => Math.hypot(x - at.x, 0.7 * y - at.y)));
  }

  plot.addEventListener("pointermove", point);
  plot.addEventListener("pointerdown", point);
  plot.addEventListener("keydown", (event) => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way) return;
    event.preventDefault();
    const [fromX, fromY] = map.places[current];
    const next = nearest(([x, y]) => {
      const ahead = (x - fromX) * way[0] + (y - fromY) * way[1];
      return ahead > 0 ? 2 * Math.hypot(x - fromX, y - fromY) - ahead : Infinity;
    });
    show(next);
  });
  byId("map-colouring").addEventListener("input", paint);
  addEventListener("pageshow", paint);
  Object.assign(byId("map-picture").style, { backgroundImage: `url(${map.sheet})`, backgroundSize: `${100 * map.across}%` });
  paint();
  show(0);
}
