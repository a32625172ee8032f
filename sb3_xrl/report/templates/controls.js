// The controls hold all state. Whatever follows them is worked out anew from them, so the two cannot disagree.
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function nearestControl(element, name) {
  const selector = `[data-control="${name}"]:is(:not([type=radio]), :checked)`;
  while (!element.querySelector(selector)) element = element.parentElement;
  return element.querySelector(selector);
}

function position(element, name) {
  if (name === "narrow") return Number(getComputedStyle(element).getPropertyValue("--is-narrow"));
  const control = nearestControl(element, name);
  return Number(control.type === "checkbox" ? control.checked : control.value);
}

// A copy of the data with {by, of} replaced by the variant that its control is at, and {css} by that colour.
function resolved(data, element) {
  const positions = {}, style = getComputedStyle(root);
  function resolve(value) {
    if (value === null || typeof value !== "object") return value;
    if (Array.isArray(value)) return value.map(resolve);
    if ("css" in value) return style.getPropertyValue(`--${value.css}`).trim();
    if ("by" in value) return resolve(value.of[(positions[value.by] ??= position(element, value.by))]);
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, resolve(each)]));
  }
  return resolve(data);
}

const texts = new Map(all("[data-text]").map((element) => [element, JSON.parse(element.dataset.text)]));

function refresh(within) {
  for (const element of all("[data-shown-by]", within)) {
    element.hidden = position(element.parentElement, element.dataset.shownBy) !== Number(element.dataset.at);
  }
  for (const element of all("[data-text]", within)) element.textContent = resolved(texts.get(element), element);
  for (const chart of nearCharts) if (within.contains(chart)) draw(chart);
}

function move(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
}

document.addEventListener("input", ({ target }) => {
  if (target.dataset.control) refresh(target.closest(".tab, .card"));
});
