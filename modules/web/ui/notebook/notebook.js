// The Notebook tab. The sheet shows the saved text and, after it, the passage that the model last added.
//
// A page is not a field of edits.js: it is too long to compare, so a revision tells whether it has changed elsewhere.

import { Refusal, connection } from "../live/connection.js";
import { throttled } from "../live/dom.js";
import { forgetRefusals } from "../live/refusals.js";
import { Screen } from "../live/screen.js";
import { keep, kept, release } from "../live/storage.js";

const SAVE_MS = 300;
const MAX_CHARACTERS = 4_000_000;
const NEAR_BOTTOM_PX = 8;
const KEY = "notebook";

export class NotebookScreen extends Screen {
  #sheet = this.find(".sheet");
  #memory = this.find(".always textarea");
  #page = { id: "", revision: 0, text: "" }; // as the server has it
  #passage = "";
  #edits = 0;
  #savedEdits = 0;
  #saving = Promise.resolve();

  actions = {
    drawer: () => this.root.classList.toggle("drawer-open"),
    open: (values) => this.#afterSaving("open", values),
    write: (values) => this.#afterSaving("write", values),
    take_back: (values) => this.#afterSaving("take_back", values),
    stop: () => this.interrupt("stop"),
    delete: (values) => this.#afterSaving("delete", values),
  };

  start() {
    this.#takeUpUnsaved();
    super.start();
    connection.whenConnected(this.#saveSoon);
    this.root.addEventListener("input", () => this.#noticeTyping());
    this.root.addEventListener("keydown", (event) => this.#pressFor(event));
    addEventListener("pagehide", () => this.#keep());
  }

  get context() {
    return { page: this.#page.id };
  }

  get home() {
    return this.#sheet;
  }

  show(view) {
    super.show(view);
    if (this.#isUnsaved) return; // what is being typed is never overwritten
    const isAnotherPage = view.page && view.page.id !== this.#page.id;
    if (view.page) {
      this.#page = view.page;
      if (this.#memory.value !== view.page.memory) this.#memory.value = view.page.memory;
      if (view.problem) this.refuse(view.problem);
    }
    if (view.page || view.passage !== this.#passage) this.#setSheet(this.#page.text + view.passage, isAnotherPage);
    this.#passage = view.passage;
    this.#sheet.readOnly = this.#memory.readOnly = this.find(".write").hidden = view.writing;
    this.find(".stop").hidden = !view.writing;
    this.find(".again").disabled = this.find(".take-back").disabled = !view.passage;
  }

  get #isUnsaved() {
    return this.#edits !== this.#savedEdits;
  }

  get #typed() {
    return { page: this.#page.id, revision: this.#page.revision, text: this.#sheet.value, memory: this.#memory.value };
  }

  /** Follows the text only while its end is in view. */
  #setSheet(text, toEnd) {
    const [sheet, top] = [this.#sheet, this.#sheet.scrollTop];
    if (sheet.value === text) return;
    const isAtEnd = sheet.scrollHeight - top - sheet.clientHeight < NEAR_BOTTOM_PX;
    sheet.value = text;
    sheet.scrollTop = toEnd || isAtEnd ? sheet.scrollHeight : top;
  }

  #noticeTyping() {
    this.#edits++;
    this.find(".saved").textContent = "Saving…";
    this.find(".again").disabled = this.find(".take-back").disabled = true;
    this.#saveSoon();
  }

  #saveSoon = throttled(SAVE_MS, () =>
    this.#save().catch((refusal) => {
      this.find(".saved").textContent = "Not saved";
      forgetRefusals(this.root);
      this.refuse(refusal.message);
      this.#keep();
    }),
  );

  /** Saves take turns, as each builds on the last revision. */
  #save() {
    const attempt = async () => {
      if (!this.#isUnsaved) return;
      const [upTo, typed] = [this.#edits, this.#typed];
      if (typed.text.length > MAX_CHARACTERS) throw new Refusal("A page may have 4,000,000 characters; move some to a new page.");
      const saved = await this.ask("save", typed);
      forgetRefusals(this.root, (line) => line.matches(".alert"));
      if (typed.page && saved.id !== typed.page) {
        this.refuse("That page was changed elsewhere, so yours is saved as a new one.", null, { kind: "note" });
      }
      [this.#page, this.#passage, this.#savedEdits] = [{ ...typed, ...saved }, "", upTo];
      release(KEY);
      if (!this.#isUnsaved) this.find(".saved").textContent = "Saved";
    };
    return (this.#saving = this.#saving.then(attempt, attempt));
  }

  async #afterSaving(name, values) {
    this.root.classList.remove("drawer-open");
    await this.#save();
    if (name === "write") this.#sheet.scrollTop = this.#sheet.scrollHeight;
    this.#sheet.readOnly = this.#memory.readOnly = true; // typing now would belong to neither state of the page
    try {
      await this.ask(name, values);
    } finally {
      this.#sheet.readOnly = this.#memory.readOnly = Boolean(this.view?.writing);
    }
    this.#sheet.focus({ preventScroll: true });
  }

  #keep() {
    if (this.#isUnsaved) keep(KEY, this.#typed);
  }

  #takeUpUnsaved() {
    for (const [, { page, revision, text, memory }] of kept(KEY)) {
      [this.#page, this.#sheet.value, this.#memory.value] = [{ id: page, revision }, text, memory];
      this.#sheet.readOnly = this.#memory.readOnly = false;
      this.#edits++;
    }
  }

  #pressFor(event) {
    const withEnter = event.ctrlKey || event.metaKey ? ".write" : event.altKey && ".again";
    const selector = { Enter: withEnter, Escape: ".stop" }[event.key];
    if (!selector || event.isComposing || this.find(selector).hidden) return;
    event.preventDefault();
    this.find(selector).click();
  }
}
