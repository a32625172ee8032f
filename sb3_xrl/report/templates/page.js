// Light and dark, printing, and links within the page.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setDark(isDark) {
  root.classList.toggle("dark", isDark);
  nearCharts.forEach(draw);
}
setDark(prefersDark.matches);
prefersDark.addEventListener("change", () => root.classList.contains("printing") || setDark(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => setDark(!root.classList.contains("dark")));

// A chart cannot be drawn while the browser lays out the paper, so the page takes on the paper's layout before.
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...opened, ...all("details.numbers:not([open])")];
  for (const details of opened) details.open = true;
  root.classList.add("printing");
  // The still that stands for a video shows its first position.
  for (const video of all(".player video")) {
    const player = video.closest(".player");
    move(player.querySelector("[type=range]"), player.dataset.initial);
  }
  all(".chart").filter((chart) => !chart.closest("details:not([open])")).forEach(draw);
});
addEventListener("afterprint", () => {
  for (const details of opened.splice(0)) details.open = false;
  root.classList.remove("printing");
  nearCharts.forEach(draw);
});

// In a notebook's frame, a link to "#section" would load the notebook server's own page.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || location.protocol !== "about:") return;
  event.preventDefault();
  const target = document.getElementById(link.getAttribute("href").slice(1));
  scrollBy(0, target.getBoundingClientRect().top - parseFloat(getComputedStyle(root).scrollPaddingTop));
});
