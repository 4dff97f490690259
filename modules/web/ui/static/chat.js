// Connects the parts of the Chat tab. The server draws; this places. `trigger` is gr.HTML's.

const NEW_CHAT = "new";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const slots = {};
const removed = []; // the messages that Undo brings back
let shown = null; // the last view from the server

const connection = new Connection("/live", {
  connected() {
    tell("");
    const wanted = location.hash.slice(1);
    ask(wanted ? { do: "open", chat: wanted === NEW_CHAT ? null : wanted } : { do: "open_latest" });
  },
  changed: show,
  failed: (words) => tell(words),
});
const transcript = new Transcript();
const composer = new Composer(request, () => {
  transcript.follow();
  offerUndo([]);
});

function request(command, onPiece) {
  return connection.ask({ chat: shown?.chat ?? null, ...command }, onPiece);
}

/** Resolves with `{ result }`, or, once the user has been told what went wrong, with nothing. */
function ask(command) {
  return request(command).then((result) => ({ result }), tell);
}

function show(view) {
  const isAnotherChat = view.chat !== shown?.chat;
  shown = view;
  transcript.keepingPlace(() => {
    Object.assign(slots, view.slots);
    fillSlots();
    transcript.place(view);
  });
  if (isAnotherChat) {
    history.replaceState(null, "", `#${view.chat ?? NEW_CHAT}`);
    offerUndo([]);
    transcript.follow();
  }
  composer.replying = view.writing;
  applyTheme();

  // These ask parameters_tab.py and model_tab.py to bring their controls up to date.
  if (view.stale.length) trigger("change", { keys: view.stale });
  const switched = view.stale.includes("loaded");
  if (switched || view.stale.includes("library")) trigger("input", { switched });
}

function fillSlots() {
  for (const place of document.querySelectorAll("[data-slot]")) {
    const html = slots[place.dataset.slot] ?? "";
    if (place.drawn !== html) draw(place, (place.drawn = html));
  }
}

function offerUndo(messages) {
  removed.splice(0, Infinity, ...messages);
  find(".undo").hidden = !removed.length;
  find(".undo span").textContent = removed.length > 1 ? `${removed.length} turns were removed.` : "A turn was removed.";
}

function applyTheme() {
  const asked = new URLSearchParams(location.search).get("__theme");
  const theme = asked ?? shown?.theme ?? "system";
  document.body.classList.toggle("dark", theme === "system" ? systemIsDark.matches : theme === "dark");
}

// Gradio builds its tabs when it sees fit, and their slots with them.
new MutationObserver(fillSlots).observe(document.body, { childList: true, subtree: true });
systemIsDark.addEventListener("change", () => setTimeout(applyTheme));
composer.box.focus();
