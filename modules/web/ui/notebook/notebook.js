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
  #unanswered = null; // what was sent to be saved, which a lost connection or a reload may have left in doubt
  #commands = 0; // under way; typing meanwhile would belong to neither state of the page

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

  /** Only the server's page can tell whether a save arrived. */
  get isInView() {
    return super.isInView || Boolean(this.#unanswered);
  }

  get resumeFrom() {
    return this.#unanswered ? { page: this.#page.id || null } : super.resumeFrom; // a new page would be the latest
  }

  get context() {
    return { page: this.#page.id };
  }

  get home() {
    return this.#sheet;
  }

  show(view) {
    super.show(view);
    if (this.#isUnsaved) return this.#recognise(view); // what is being typed is never overwritten
    const isAnotherPage = view.page && view.page.id !== this.#page.id;
    if (view.page) {
      this.#page = view.page;
      if (this.#memory.value !== view.page.memory) this.#memory.value = view.page.memory;
      if (view.problem) this.refuse(view.problem);
    }
    if (view.page || view.passage !== this.#passage) this.#setSheet(this.#page.text + view.passage, isAnotherPage);
    this.#passage = view.passage;
    this.#lock();
    this.find(".write").hidden = view.writing;
    this.find(".stop").hidden = !view.writing;
    this.find(".again").disabled = this.find(".take-back").disabled = !view.passage;
  }

  get #isUnsaved() {
    return this.#edits !== this.#savedEdits;
  }

  get #typed() {
    return { page: this.#page.id, revision: this.#page.revision, text: this.#sheet.value, memory: this.#memory.value };
  }

  /** The next save builds on one that arrived unanswered, or it would be taken for another tab's and make a new page. */
  #recognise({ page, passage }) {
    const sent = this.#unanswered;
    if (page && sent && !passage && page.text === sent.text && page.memory === sent.memory) this.#page = page;
  }

  #lock() {
    this.#sheet.readOnly = this.#memory.readOnly = Boolean(this.#commands || (this.view?.writing && !this.#isUnsaved));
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
      await this.resumed;
      if (!this.#isUnsaved) return;
      const [upTo, typed] = [this.#edits, this.#typed];
      if (typed.text.length > MAX_CHARACTERS) throw new Refusal("A page may have 4,000,000 characters; move some to a new page.");
      if (connection.isOpen) this.#unanswered = typed;
      const saved = await this.ask("save", typed);
      this.#unanswered = null;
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
    this.#commands++;
    this.#lock();
    try {
      await this.#save();
      if (name === "write") this.#sheet.scrollTop = this.#sheet.scrollHeight;
      await this.ask(name, values);
    } finally {
      this.#commands--;
      this.#lock();
    }
    this.#sheet.focus({ preventScroll: true });
  }

  #keep() {
    if (this.#isUnsaved) keep(KEY, { ...this.#typed, unanswered: this.#unanswered });
  }

  #takeUpUnsaved() {
    for (const [, { page, revision, text, memory, unanswered }] of kept(KEY)) {
      [this.#page, this.#sheet.value, this.#memory.value] = [{ id: page, revision }, text, memory];
      this.#unanswered = unanswered;
      this.#edits++;
      this.#lock();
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
