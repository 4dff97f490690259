// The Notebook tab. The sheet shows the saved text and, after it, the passage that the model last added.

const SAVE_MS = 300;
const MAX_CHARACTERS = 4_000_000;
const NEAR_BOTTOM_PX = 8;

const [sheet, memory] = [find(".sheet"), find(".always textarea")];
const button = (name) => find(`.bar [data-do="${name}"]`);
let page = { id: "", revision: 0, text: "" }; // as the server has it
let passage = "";
let edits = 0;
let savedEdits = 0;
let saving = Promise.resolve();

const connection = new Connection("/live/notebook", {
  async connected() {
    tell("");
    const wanted = page.id || sessionStorage.getItem("page");
    await connection.ask(wanted === null ? { do: "open_latest" } : { do: "open", page: wanted }).catch(tell);
    save();
  },
  changed: show,
  failed: (words) => tell(words),
});

function show(view) {
  for (const [name, html] of Object.entries(view.slots)) draw(find(`[data-piece="${name}"]`), html);
  if (edits !== savedEdits) return; // what is being typed is never overwritten
  const isAnotherPage = view.page && view.page.id !== page.id;
  if (view.page) {
    page = view.page;
    if (memory.value !== page.memory) memory.value = page.memory;
    sessionStorage.setItem("page", page.id);
    if (view.problem) tell(view.problem);
  }
  if (view.page || view.passage !== passage) setSheet(page.text + (passage = view.passage), isAnotherPage);
  sheet.readOnly = memory.readOnly = button("write").hidden = view.writing;
  button("stop").hidden = !view.writing;
  button("again").disabled = button("take_back").disabled = !passage;
}

/** Follows the text only while its end is in view. */
function setSheet(text, toEnd) {
  if (sheet.value === text) return;
  const top = sheet.scrollTop;
  const isAtEnd = sheet.scrollHeight - top - sheet.clientHeight < NEAR_BOTTOM_PX;
  sheet.value = text;
  sheet.scrollTop = toEnd || isAtEnd ? sheet.scrollHeight : top;
}

/** Resolves with whether all that has been typed is saved. Saves take turns, as each builds on the last revision. */
function save() {
  const attempt = async () => {
    if (edits === savedEdits) return true;
    const [upTo, typed] = [edits, { text: sheet.value, memory: memory.value }];
    if (typed.text.length > MAX_CHARACTERS) throw "A page may have 4,000,000 characters; move some to a new page.";
    const saved = await connection.ask({ do: "save", page: page.id, revision: page.revision, ...typed });
    if (page.id && saved.id !== page.id) tell("That page was changed elsewhere, so yours is saved as a new one.", "note");
    [page, passage, savedEdits] = [{ ...saved, ...typed }, "", upTo];
    sessionStorage.setItem("page", page.id);
    if (edits === savedEdits) find(".saved").textContent = "Saved";
    return true;
  };
  return (saving = saving.then(attempt).catch(tell));
}

async function perform(name, pressed) {
  const frame = find(".notebook");
  if (name === "drawer") return frame.classList.toggle("drawer-open");
  if (name === "delete" && !(await answerTo(find("dialog")))) return;
  frame.classList.remove("drawer-open");
  tell("");
  if (!(await save())) return;
  if (name === "write" || name === "again") sheet.scrollTop = sheet.scrollHeight;
  await connection.ask({ do: name, page: pressed?.dataset.page ?? page.id }).catch(tell);
  sheet.focus({ preventScroll: true });
}

const saveSoon = throttled(SAVE_MS, save);
element.addEventListener("input", () => {
  edits++;
  find(".saved").textContent = "Saving…";
  button("again").disabled = button("take_back").disabled = true;
  saveSoon();
});
element.addEventListener("click", ({ target }) => {
  const pressed = target.closest("[data-do]");
  if (pressed) perform(pressed.dataset.do, pressed);
});
element.addEventListener("keydown", (event) => {
  const withEnter = event.ctrlKey || event.metaKey ? "write" : event.altKey && "again";
  const name = { Enter: withEnter, Escape: "stop" }[event.key];
  if (!name || event.isComposing || button(name).hidden || button(name).disabled) return;
  event.preventDefault();
  perform(name);
});
addEventListener("beforeunload", (event) => edits !== savedEdits && event.preventDefault());
