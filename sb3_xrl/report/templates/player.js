// Keeps a slider and its video on one step. The browser's own controls would cover the scene.
const PAUSE_AT_KEY = 1200, PAUSE_AT_END = 700;

function setUpPlayer(player) {
  const [video, slider, button, key, speed, loop, pause] =
    ["video", "[type=range]", ".play", ".key", ".speed", ".loop", ".pause"].map((each) => player.querySelector(each));
  const initial = Number(player.dataset.initial);
  key?.addEventListener("click", () => move(slider, initial));
  if (!video) return;
  const times = JSON.parse(video.dataset.times), frame = Number(video.dataset.frame);
  let timer = null, request = null, isBeforeKey = false;

  const seek = (step) => { video.currentTime = times[step] + frame / 2; };
  const isPlaying = () => player.classList.contains("playing");
  function show(step) {
    if (step === slider.valueAsNumber) return;
    slider.value = step;
    refresh(player.closest(".tab, .card"));
  }
  function halt() {
    clearTimeout(timer);
    cancelAnimationFrame(request);
    video.pause();
  }
  function setPlaying(playing) {
    halt();
    player.classList.toggle("playing", playing);
    button.textContent = playing ? "Pause" : "Play";
  }
  function run() {
    video.playbackRate = speed.value / video.dataset.encoded;
    // A pause that comes before playing has begun rejects the promise.
    video.play().catch((error) => { if (error.name !== "AbortError") throw error; });
    request = requestAnimationFrame(follow);
  }
  function runFrom(step) {
    seek(step);
    show(step);
    isBeforeKey = step < initial || step === 0;
    run();
  }
  function follow() {
    const step = Math.max(0, times.findLastIndex((time) => time <= video.currentTime + 1e-4));
    if (!player.offsetParent) return setPlaying(false);
    if (isBeforeKey && step >= initial && pause?.checked) {
      isBeforeKey = false;
      halt();
      seek(initial);
      show(initial);
      timer = setTimeout(run, PAUSE_AT_KEY);
      return;
    }
    isBeforeKey &&= step < initial;
    show(step);
    if (!video.ended) request = requestAnimationFrame(follow);
    else if (loop.checked) timer = setTimeout(runFrom, PAUSE_AT_END, 0);
    else setPlaying(false);
  }
  function toggle() {
    setPlaying(!isPlaying());
    // From where it opens, or from its end, a clip starts over.
    const step = slider.valueAsNumber;
    if (isPlaying()) runFrom(step === initial || step === times.length - 1 ? 0 : step);
    else seek(step);
  }

  button.addEventListener("click", toggle);
  video.addEventListener("click", toggle);
  speed.addEventListener("input", () => { video.playbackRate = speed.value / video.dataset.encoded; });
  slider.addEventListener("input", () => { setPlaying(false); seek(slider.valueAsNumber); });
  video.addEventListener("error", () => player.classList.add("unplayable"));
  seek(initial);
}

all(".player").forEach(setUpPlayer);
