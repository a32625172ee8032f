// Charts are drawn as they come near the screen, and again whenever what they would show has changed.
const nearCharts = new Set(), figures = new Map(), lastDrawn = new Map();
// On a touch screen, dragging has to scroll the page, and the toolbar would always show.
const isTouch = matchMedia("(hover: none)").matches;
const CONFIG = {
  displayModeBar: !isTouch && "hover",
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  typesetMath: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function draw(chart) {
  const width = chart.clientWidth, height = chart.clientHeight;
  if (!width) return;
  if (!figures.has(chart)) figures.set(chart, JSON.parse(chart.nextElementSibling.textContent));
  const { data, layout } = resolved(figures.get(chart), chart);
  Object.assign(layout, { width, height, template: resolved(TEMPLATE, chart), uirevision: "keep the zoom" });
  if (isTouch) layout.dragmode = false;
  const drawn = JSON.stringify([data, layout]), before = lastDrawn.get(chart);
  if (drawn === before) return;
  lastDrawn.set(chart, drawn);
  Plotly.react(chart, data, layout, CONFIG);
  if (!before && layout.meta) chart.on("plotly_click", ({ points }) => {
    const step = layout.meta.steps.indexOf(points[0].x);
    if (step >= 0) move(nearestControl(chart, "step"), step);
  });
}

function watchCharts() {
  const nearness = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) nearCharts[isIntersecting ? "add" : "delete"](target);
    nearCharts.forEach(draw);
  }, { root: document, rootMargin: "300px" });
  const sizes = new ResizeObserver(() => nearCharts.forEach(draw));
  for (const chart of all(".chart")) {
    nearness.observe(chart);
    sizes.observe(chart);
  }
}
