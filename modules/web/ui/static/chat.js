// Runs once, with gr.HTML's `element` and `trigger`. The server draws; this places and listens.

const NEAR_BOTTOM_PX = 40;
const SLOW_MS = 400;
const NEW_CHAT = "new";

const find = (selector) => element.querySelector(selector);
const [frame, scroller, cards, notice, box] = [".chat", ".scroller", ".cards", ".notice", "textarea"].map(find);
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const slots = {};
let shown = null; // the last view from the server
let following = true; // whether the page moves down with a reply
let sending = false;

const connection = new Connection({
  connected() {
    tell("");
    const wanted = location.hash.slice(1);
    ask(wanted ? { do: "open", chat: wanted === NEW_CHAT ? null : wanted } : { do: "open_latest" });
  },
  changed: show,
  failed: (words) => tell(words),
});

function ask(command) {
  return connection.ask({ chat: shown?.chat ?? null, ...command }).catch((words) => tell(words));
}

function tell(words, kind = "alert") {
  notice.textContent = words;
  notice.className = `notice ${kind}`;
  notice.hidden = !words;
}

// --- Showing ---

function show(view) {
  if (view.chat !== shown?.chat) {
    following = true;
    history.replaceState(null, "", `#${view.chat ?? NEW_CHAT}`);
  }
  shown = view;
  keepingPlace(() => {
    Object.assign(slots, view.slots);
    fillSlots();
    placeCards(view);
  });
  find(".send").hidden = view.writing;
  find(".stop").hidden = !view.writing;
  applyTheme();

  // These ask parameters_tab.py and model_tab.py to bring their controls up to date.
  if (view.stale.length) trigger("change", { keys: view.stale });
  const switched = view.stale.includes("loaded");
  if (switched || view.stale.includes("library")) trigger("input", { switched });
}

function fillSlots() {
  for (const place of document.querySelectorAll("[data-slot]")) {
    const html = slots[place.dataset.slot] ?? "";
    if (place.drawn !== html) place.innerHTML = (place.drawn = html).trim();
  }
}

function placeCards({ order, cards: changed }) {
  const wanted = new Set(order);
  [...cards.children].filter((card) => !wanted.has(card.id)).forEach((card) => card.remove());
  order.forEach((id, index) => {
    const card = document.getElementById(id) ?? Object.assign(document.createElement("div"), { id });
    if (cards.children[index] !== card) cards.insertBefore(card, cards.children[index] ?? null);
    if (id in changed) card.innerHTML = changed[id];
  });
}

/** Follows the reply at the bottom; anywhere else, the text under the reader's eye stays still. */
function keepingPlace(change) {
  const top = scroller.getBoundingClientRect().top;
  const anchor = following ? null : [...cards.children].find((card) => card.getBoundingClientRect().bottom > top);
  const anchorTop = () => anchor.lastElementChild.getBoundingClientRect().top;
  const before = anchor && anchorTop();
  change();
  if (following) scroller.scrollTop = scroller.scrollHeight;
  else if (anchor?.isConnected) scroller.scrollTop += anchorTop() - before;
}

function applyTheme() {
  const asked = new URLSearchParams(location.search).get("__theme");
  const theme = asked ?? shown?.theme ?? "system";
  document.body.classList.toggle("dark", theme === "system" ? systemIsDark.matches : theme === "dark");
}

// --- Writing ---

function setDraft(text) {
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  sessionStorage.setItem("draft", text);
}

/** The text leaves the box only once the server has saved it. */
async function send() {
  const text = box.value;
  if (sending || !text.trim()) return;
  sending = following = true;
  tell("");
  const slow = setTimeout(() => tell("This will be sent as soon as the model is ready.", "note"), SLOW_MS);
  try {
    await connection.ask({ do: "send", chat: shown?.chat ?? null, text });
    tell("");
    if (box.value.startsWith(text)) setDraft(box.value.slice(text.length));
  } catch (words) {
    tell(words);
  } finally {
    clearTimeout(slow);
    sending = false;
  }
}

// --- Buttons ---

function confirmIn(name) {
  const dialog = find(`[data-dialog="${name}"]`);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function openChat(chat) {
  frame.classList.remove("drawer-open");
  tell("");
  await ask({ do: "open", chat });
  box.focus();
}

const actions = {
  new: () => openChat(null),
  open: (button) => openChat(button.dataset.chat),
  drawer: () => frame.classList.toggle("drawer-open"),
  async rename() {
    const [chat, input] = [shown.chat, find("dialog input")];
    input.value = find("h1").textContent;
    input.select();
    if (await confirmIn("rename")) ask({ do: "rename", chat, title: input.value });
  },
  async delete() {
    const chat = shown.chat;
    if (await confirmIn("delete")) ask({ do: "delete", chat });
  },
  async prompt() {
    find("dialog pre").textContent = await ask({ do: "prompt" });
    confirmIn("prompt");
  },
  async copy(button) {
    await navigator.clipboard.writeText(button.closest("figure").querySelector("code").textContent);
    button.textContent = "Copied";
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action], [data-tab]");
  const { action, tab } = button?.dataset ?? {};
  if (tab) [...document.querySelectorAll("#tabs [role=tab]")].find((other) => other.textContent.trim() === tab).click();
  else if (action in actions) actions[action](button);
  else if (action) ask({ do: action });
});

find(".composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
box.addEventListener("input", () => setDraft(box.value));
box.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && shown?.writing) ask({ do: "stop" });
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
scroller.addEventListener("scroll", () => {
  following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_BOTTOM_PX;
});
new ResizeObserver(() => keepingPlace(() => {})).observe(scroller);
// Gradio builds its tabs when it sees fit, and their slots with them.
new MutationObserver(fillSlots).observe(document.body, { childList: true, subtree: true });
// Gradio reports an edit of a text box only for a key that types, and would miss a paste or a backspace.
document.addEventListener("input", ({ target }) => {
  if (target.matches(".section textarea")) target.dispatchEvent(new KeyboardEvent("keypress", { bubbles: true }));
});
systemIsDark.addEventListener("change", () => setTimeout(applyTheme));

setDraft(sessionStorage.getItem("draft") ?? "");
box.focus();
