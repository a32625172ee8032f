const report = JSON.parse(document.getElementById("data").textContent);
const INK = "#1b2230", FAINT = "#8a92a0", ALARM = "#c62200";
const HATCH_ANGLES = [null, 45, -45, 0, 90];
const DASHES = ["none", "6 3", "2 3", "7 3 2 3", "8 3 2 3 2 3"];

// Children that are strings become text nodes, so names are never read as markup.
function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (values) => values.reduce((total, value) => total + value, 0);
function number(value) {
  const rounded = Number(value.toPrecision(3)), size = Math.abs(rounded);
  return (size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential(1) : String(rounded)).replace("-", "−");
}
function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b), 0), high = values.reduce((a, b) => Math.max(a, b), 0);
  return [low, high > low ? high : low + 1];
}
const stackEnds = (values) => [sum(values.filter((v) => v < 0)), sum(values.filter((v) => v > 0))];
const percent = ([low, high]) => (value) => (100 * (value - low)) / (high - low);

const colour = (paint) => report.paints[paint].colour;
const brush = (paint) => (paint === undefined ? FAINT : report.paints[paint].pattern ? `url(#paint-${paint})` : colour(paint));
document.body.append(svg("svg", { width: 0, height: 0, "aria-hidden": true, style: "position:absolute" },
  ...report.paints.map(({ colour, pattern }, paint) => pattern && svg("pattern",
    { id: `paint-${paint}`, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: `rotate(${HATCH_ANGLES[pattern]})` },
    svg("rect", { width: 5, height: 5, fill: colour }), svg("rect", { width: 1.5, height: 5, fill: "#fff" })))));

function legend(target, items, tag = "span") {
  target.replaceChildren(...items.map(({ name, paint }) =>
    html(tag, {}, svg("svg", { width: 12, height: 12 }, svg("rect", { width: 12, height: 12, rx: 2, fill: brush(paint) })), name)));
}

// Each row: { name, values, series: [{ name, paint }], margin, dot, ring, label, look }. Gains and losses stack apart.
function barRows(target, rows, domain) {
  const scale = percent(domain), x = (value) => `${scale(value)}%`;
  target.replaceChildren(html("div", { class: rows[0]?.label ? "rows wide" : "rows" }, ...rows.map((row) => {
    const ends = [0, 0], total = sum(row.values);
    const pieces = row.values.map((value, index) => {
      const side = Number(value > 0), start = ends[side], { name, paint } = row.series[index];
      ends[side] += value;
      const width = `${Math.abs(scale(value) - scale(0))}%`;
      return svg("rect", { x: x(Math.min(start, ends[side])), y: 3, width, height: 18, fill: brush(paint) },
        svg("title", {}, `${name}: ${number(value)}`));
    });
    const picture = svg("svg", { "aria-hidden": true }, ...pieces,
      svg("line", { x1: x(0), x2: x(0), y1: -2, y2: 26, stroke: FAINT }),
      row.margin && svg("line", { x1: x(total - row.margin), x2: x(total + row.margin), y1: 12, y2: 12, stroke: INK, "stroke-width": 2 }),
      row.ring && svg("circle", { cx: x(row.ring.value), cy: 12, r: 5, fill: "#fff", stroke: row.ring.colour, "stroke-width": 2 },
        svg("title", {}, `expected: ${number(row.ring.value)}`)),
      row.dot && svg("circle", { cx: x(total), cy: 12, r: 4, fill: INK, stroke: "#fff", "stroke-width": 1.5 }));
    return html("div", { class: `row ${row.look ?? ""}` },
      html("span", { class: "name" }, row.name), picture, html("span", { class: "value" }, row.label ?? number(total)));
  })));
}

// Each line: { values, margins, stroke, dashes }; null values leave gaps. Returns the cursor's mover and the lines.
function timeline(target, lines, { firstStep = 0, key = null, tall = false, domain = null, onPick }) {
  const last = lines[0].values.length - 1;
  const edge = (line, sign) => line.values.map((value, step) => value + sign * (line.margins?.[step] ?? 0));
  domain ??= extent(lines.flatMap((line) => [...edge(line, -1), ...edge(line, 1)]));
  const x = (step) => (100 * step) / (last || 1), y = (value) => 100 - percent(domain)(value);
  const points = (values) => values.map((value, step) => `${x(step)},${y(value)}`);
  const path = (values) => points(values).map((point, step) =>
    values[step] === null ? "" : values[step - 1] == null ? `M${point}h0` : `L${point}`).join("");
  const groups = lines.map((line) => svg("g", {},
    line.margins && svg("polygon", { points: [...points(edge(line, 1)), ...points(edge(line, -1)).reverse()].join(" "), fill: line.stroke, opacity: 0.18 }),
    svg("path", { d: path(line.values), fill: "none", stroke: line.stroke, "stroke-width": 2.2, "stroke-linecap": "round", "stroke-dasharray": line.dashes ?? "none" })));
  const cursor = svg("line", { y1: 0, y2: 100, stroke: INK, "stroke-width": 1.5 });
  const picture = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    key !== null && svg("line", { x1: x(key), x2: x(key), y1: 0, y2: 100, stroke: "#ffe49a", "stroke-width": 14 }),
    svg("line", { x1: 0, x2: 100, y1: y(0), y2: y(0), stroke: FAINT }), ...groups, cursor);
  picture.addEventListener("click", (event) => {
    const box = picture.getBoundingClientRect();
    onPick(Math.max(0, Math.min(last, Math.round((last * (event.clientX - box.left)) / box.width))));
  });
  const labels = (look, ...texts) => html("div", { class: look }, ...texts.map((text) => html("span", {}, text)));
  target.replaceChildren(html("div", { class: tall ? "timeline tall" : "timeline" },
    labels("scale", number(domain[1]), number(domain[0])), picture,
    labels("steps", `step ${firstStep}`, `step ${firstStep + last}`)));
  return { groups, moveTo: (step) => fill(cursor, { x1: x(step), x2: x(step) }, []) };
}

// Each agent: { name, seeds, returns, failed, mean }. All share one axis.
function returnRows(target, agents) {
  const all = agents.flatMap(({ returns, mean }) => [...returns, ...[-1, 1].map((sign) => mean.difference[0] + sign * mean.margin[0])]);
  const low = all.reduce((a, b) => Math.min(a, b)), high = all.reduce((a, b) => Math.max(a, b));
  const domain = high > low ? [low, high] : [low - 1, high + 1], x = (value) => `${percent(domain)(value)}%`;
  const rows = agents.map(({ name, seeds, returns, failed, mean: { difference: [mean], margin: [margin], labels } }) =>
    html("div", { class: "row tall" }, html("span", { class: "name" }, name),
      svg("svg", { "aria-hidden": true },
        ...returns.map((value, e) => svg("circle", { cx: x(value), cy: 6 + 36 * ((e * 0.618) % 1), r: 3.5, fill: failed?.[e] ? ALARM : FAINT, opacity: 0.6 },
          svg("title", {}, `seed ${seeds[e]}: ${number(value)}`))),
        svg("line", { x1: x(mean - margin), x2: x(mean + margin), y1: 24, y2: 24, stroke: INK, "stroke-width": 3 }),
        svg("circle", { cx: x(mean), cy: 24, r: 5, fill: INK, stroke: "#fff", "stroke-width": 1.5 })),
      html("span", { class: "value" }, labels[0].replace("+", ""))));
  const ends = html("div", { class: "row" }, html("span", {}), html("div", { class: "ends" }, ...domain.map((end) => html("span", {}, number(end)))));
  target.replaceChildren(html("div", { class: "rows wide" }, ...rows, ends));
}

function calibration({ name, paint }, predicted, realised, allowed, verdict) {
  const all = [...predicted, ...realised], pad = 1.5 * allowed || 1;
  const domain = [Math.min(...all) - pad, Math.max(...all) + pad], at = percent(domain), band = at(allowed) - at(0);
  return html("figure", {},
    html("figcaption", {}, html("b", {}, name), " ", html("span", { class: verdict }, verdict)),
    svg("svg", { viewBox: "0 0 100 100", "aria-hidden": true },
      svg("polygon", { points: `0,${100 - band} 100,${-band} 100,${band} 0,${100 + band}`, fill: "#eef0f4" }),
      svg("line", { x1: 0, y1: 100, x2: 100, y2: 0, stroke: FAINT, "stroke-width": 0.5 }),
      ...predicted.map((value, bin) => svg("circle", { cx: at(value), cy: 100 - at(realised[bin]), r: 2.4, fill: colour(paint) }))),
    html("div", { class: "ends" }, ...domain.map((end) => html("span", {}, number(end)))));
}
