// Runs once, with gr.HTML's `element` and `props`. The server draws each page; this asks for it and listens.

const REFRESH_MS = 2000;
const TYPING_MS = 120;

const [form, found, summary] = ["form", ".found", "output"].map((selector) => element.querySelector(selector));
const portraits = () => [...found.querySelectorAll(".portrait")];
const wanted = { query: "", tag: "", order: "recent", page: 1 };
let drawn = null;
let asking = null;
let typing = null;

async function show(changes = {}) {
  Object.assign(wanted, changes);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  try {
    const answer = await fetch(`${props.address}/cards?${new URLSearchParams(wanted)}`, { signal });
    const html = await answer.text();
    if (answer.ok && html !== drawn) draw(html);
  } catch {
    // A newer question took its place, or Longtalk is not running, which the page says itself.
  }
  if (!signal.aborted) asking = null;
}

function draw(html) {
  const { key } = document.activeElement.dataset;
  found.innerHTML = drawn = html;
  summary.value = found.firstElementChild.dataset.summary;
  if (key) found.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Files may be dropped into the folder at any time, so the gallery looks again for as long as it is seen. */
function refresh() {
  if (element.offsetParent && !document.hidden && !asking) show();
}

async function turnTo(page) {
  await show({ page });
  form.scrollIntoView({ block: "nearest" });
}

function search() {
  clearTimeout(typing);
  return show({ ...Object.fromEntries(new FormData(form)), page: 1 });
}

form.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await search();
  portraits()[0]?.focus();
});

found.addEventListener("click", ({ target }) => {
  if ("tag" in target.dataset) show({ tag: target.dataset.tag, page: 1 });
  if ("page" in target.dataset) turnTo(target.dataset.page);
});

found.addEventListener("change", ({ target }) => turnTo(Math.trunc(target.valueAsNumber) || 1));

found.addEventListener("keydown", (event) => {
  const tiles = portraits();
  const here = tiles.indexOf(event.target);
  if (here < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
  const columns = getComputedStyle(found.querySelector(".portraits")).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -here, End: tiles.length - 1 - here };
  if (!(event.key in steps)) return;
  event.preventDefault();
  tiles[here + steps[event.key]]?.focus();
});

// A picture that cannot be read leaves the initial that is behind it.
found.addEventListener("error", ({ target }) => target.remove(), true);

new IntersectionObserver(refresh).observe(element);
setInterval(refresh, REFRESH_MS);
