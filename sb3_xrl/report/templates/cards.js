const parts = (root, name) => [...root.querySelectorAll(`[data-part="${name}"]`)];
const part = (root, name) => parts(root, name)[0];

function differenceRows(target, components, { difference, decisive }) {
  const reach = extent(difference.map(Math.abs))[1];
  barRows(target, components.map((component, index) => ({
    name: component.name, values: [difference[index]], series: [component], look: decisive.includes(index) ? "" : "faint",
  })), [-reach, reach]);
}

// The bars and the "why not" pane. Returns a function that shows one of the states.
function barsPanel(root, { components, actions, states }, first) {
  const relative = part(root, "relative"), other = part(root, "other");
  let state = states[first];
  const totals = state.absolute.map((values, action) => (action === state.action || !state.available[action] ? -Infinity : sum(values)));
  other.value = totals.indexOf(Math.max(...totals));
  function draw() {
    const mode = relative.checked ? "relative" : "absolute", contrast = state.contrasts[other.value];
    barRows(part(root, "bars"), actions.map((name, action) => ({
      name: name + (action === state.action ? " (taken)" : "") + (state.available[action] ? "" : " (not available)"),
      values: state[mode][action], series: components, dot: true,
      look: action === state.action ? "taken" : state.available[action] ? "" : "faint",
    })), extent(states.flatMap((each) => each[mode].flatMap(stackEnds))));
    part(root, "sentence").textContent = contrast.sentence;
    differenceRows(part(root, "difference"), components, contrast);
  }
  legend(part(root, "legend"), components);
  for (const control of [relative, other]) control.addEventListener("change", draw);
  return (index) => { state = states[index]; draw(); };
}

function measuredPanel(root, { components, contrasts }) {
  const alternative = part(root, "alternative");
  if (!alternative) return;
  const reach = extent(contrasts.flatMap(({ difference, margin, expected }) =>
    difference.map((value, c) => Math.max(Math.abs(value) + margin[c], Math.abs(expected?.[c] ?? 0)))))[1];
  function draw() {
    const { sentence, difference, margin, labels, clear, expected, contradicted } = contrasts[alternative.value];
    part(root, "finding").textContent = sentence;
    barRows(part(root, "measured"), components.map((component, c) => ({
      name: component.name, values: [difference[c]], series: [component], margin: margin[c], label: labels[c],
      look: clear[c] ? "" : "faint", ring: expected && { value: expected[c], colour: contradicted[c] ? ALARM : INK },
    })), [-reach, reach]);
  }
  alternative.addEventListener("change", draw);
  draw();
}

// Keeps the scrubber, the video (if any) and the charts on one step. Returns a function that goes to a step.
function player(root, stepFrames, fps, show) {
  const video = root.querySelector(".stage video"), scrubber = part(root, "scrubber");
  let shown = null;
  function update(step) {
    if (step !== shown) show((scrubber.value = shown = step));
  }
  function goTo(step) {
    if (video) { video.pause(); video.currentTime = (stepFrames[step] + 0.5) / fps; }
    update(step);
  }
  function follow() {
    update(Math.max(0, stepFrames.findLastIndex((frame) => frame <= video.currentTime * fps + 1e-3)));
  }
  function followEachFrame() {
    follow();
    if (!video.paused) requestAnimationFrame(followEachFrame);
  }
  scrubber.addEventListener("input", () => goTo(Number(scrubber.value)));
  video?.addEventListener("timeupdate", follow);
  video?.addEventListener("play", followEachFrame);
  return goTo;
}

function riskChart(target, { risk, rescueStep }) {
  const firstStep = risk[0][0], values = [];
  risk.forEach(([step, chance], index) => {
    const [nextStep, next] = risk[index + 1] ?? [step + 1, chance];
    for (let at = step; at < nextStep; at++) values.push(chance + ((next - chance) * (at - step)) / (nextStep - step));
  });
  timeline(target, [{ values, stroke: ALARM }], { firstStep, key: rescueStep === null ? null : rescueStep - firstStep, domain: [0, 1], onPick() {} });
}

function amountRows(target, components, { difference, margin, labels, clear }, domain) {
  barRows(target, components.map((component, c) => ({
    name: component.name, values: [difference[c]], series: [component], margin: margin[c], label: labels[c], look: clear?.[c] === false ? "faint" : "",
  })), domain);
}
const amountEnds = ({ difference, margin }) => difference.flatMap((value, c) => [value - margin[c], value + margin[c]]);

function clipPanel(root, clip) {
  if (clip.measured) measuredPanel(root, clip.measured);
  const showBars = clip.bars && barsPanel(root, clip.bars, clip.key);
  const goTo = player(root, clip.stepFrames, clip.fps, (step) => {
    part(root, "now").textContent = `step ${clip.firstStep + step}${step === clip.key ? " (key state)" : ""}: ${clip.labels[step]}`;
    chart?.moveTo(step);
    showBars?.(step);
  });
  if (clip.risk?.length) riskChart(part(root, "risk"), clip);
  const chart = part(root, "timeline") && timeline(part(root, "timeline"), [{ values: clip.importance, stroke: "#1f5fa8" }], { ...clip, onPick: goTo });
  part(root, "key").addEventListener("click", () => goTo(clip.key));
  goTo(clip.key);
  // A clip opens on its key state, and its first play starts from the beginning.
  const video = root.querySelector(".stage video"), opening = clip.stepFrames && (clip.stepFrames[clip.key] + 0.5) / clip.fps;
  video?.addEventListener("play", () => { if (Math.abs(video.currentTime - opening) < 0.5 / clip.fps) video.currentTime = 0; }, { once: true });
}

// Returns a function that shows one row of values. All rows share one scale.
function creditPanel(root, { players, components }, values, margins, shares) {
  const domain = extent(values.flatMap((row, step) => row.flatMap((value, p) => [value - margins[step][p], value + margins[step][p]])));
  const sharesDomain = shares && extent(shares.flat().flatMap(stackEnds));
  if (shares) legend(part(root, "legend"), components);
  return (step) => {
    barRows(part(root, "credit"), players.map((player, p) =>
      ({ name: player.name, values: [values[step][p]], series: [player], margin: margins[step][p],
        look: margins[step][p] === null ? "faint" : "" })), domain);
    if (shares) barRows(part(root, "parts"), players.map((player, p) =>
      ({ name: player.name, values: shares[step][p], series: components, dot: true })), sharesDomain);
  };
}

const cardKinds = {
  summary(root, { clips }) {
    const buttons = parts(root, "pick"), panels = parts(root, "clip"), built = new Set();
    function pick(chosen) {
      panels.forEach((panel, index) => {
        panel.hidden = index !== chosen;
        panel.querySelectorAll("video").forEach((video) => video.pause());
        buttons[index].setAttribute("aria-pressed", index === chosen);
      });
      if (!built.has(chosen)) clipPanel(panels[chosen], clips[chosen]);
      built.add(chosen);
    }
    buttons.forEach((button, index) => button.addEventListener("click", () => pick(index)));
    if (clips.length) pick(0);
  },
  decomposition(root, { bars }) {
    const showBars = barsPanel(root, bars, 0);
    if (!part(root, "scrubber")) return showBars(0);
    player(root, null, null, (index) => { part(root, "now").textContent = `State ${index}`; showBars(index); })(0);
  },
  failures: (root, data) => cardKinds.summary(root, data),
  disagreements: (root, data) => cardKinds.summary(root, data),
  measured: measuredPanel,
  outcomes(root, { episodes, components, means, actions, shares }) {
    returnRows(part(root, "returns"), episodes);
    if (part(root, "means")) amountRows(part(root, "means"), components, means, extent(amountEnds(means)));
    barRows(part(root, "actions"), actions.map((name, a) =>
      ({ name, values: [shares[a]], series: [{ name }], label: `${Math.round(100 * shares[a])}%` })), [0, 1]);
  },
  comparison(root, { episodes, pairs }) {
    returnRows(part(root, "returns"), episodes);
    parts(root, "change").forEach((target, p) => amountRows(target, pairs[p].components, pairs[p], extent(pairs.flatMap(amountEnds))));
  },
  contrast(root, data) {
    differenceRows(part(root, "difference"), data.components, data);
  },
  faithfulness(root, { components, predicted, realised, allowed, verdicts }) {
    part(root, "calibration").append(...components.map((each, c) => calibration(each, predicted[c], realised[c], allowed[c], verdicts[c])));
  },
  credit(root, data) {
    creditPanel(root, data, [data.values], [data.margins], data.parts && [data.parts])(0);
  },
  episode(root, data) {
    const showCredit = creditPanel(root, data, data.values, data.margins, data.parts);
    const goTo = player(root, data.values.map((_, step) => step), data.fps, (step) => {
      part(root, "now").textContent = `step ${step}`;
      chart.moveTo(step);
      showCredit(step);
    });
    const chart = timeline(part(root, "timeline"), data.players.map(({ paint }, p) => ({
      values: data.values.map((row) => row[p]), margins: data.margins.map((row) => row[p]),
      stroke: colour(paint), dashes: DASHES[report.paints[paint].pattern],
    })), { tall: true, onPick: goTo });
    legend(part(root, "players"), data.players, "button");
    const buttons = [...part(root, "players").children];
    let followed = null;
    buttons.forEach((button, p) => button.addEventListener("click", () => {
      followed = followed === p ? null : p;
      buttons.forEach((each, q) => {
        each.setAttribute("aria-pressed", q === followed);
        chart.groups[q].setAttribute("opacity", followed === null || q === followed ? 1 : 0.08);
      });
    }));
    goTo(0);
  },
};

for (const card of document.querySelectorAll("[data-card]")) {
  const data = report.cards[card.dataset.card];
  cardKinds[data.kind](card, data);
}
