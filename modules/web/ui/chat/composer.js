import { Refusal, upload } from "../live/connection.js";
import { fitToText, isTouchScreen, onFiles, throttled } from "../live/dom.js";
import { MAX_CHARACTERS, edits, keyOf } from "../live/edits.js";
import { forgetRefusals } from "../live/refusals.js";

const TYPING_MS = 1000;

/** The box in which the user writes, with its files and the beginning of the reply. They are the chat's draft. */
export class Composer {
  #screen;
  #controls; // by the part of the draft that each one edits
  #draft = null; // as the server has it
  #departures = new Set(); // the commands under way that end the box's draft
  #reading = Promise.resolve();
  #isSending = false;
  #isImpersonating = false;
  #isReplying = false;

  constructor(screen) {
    const find = (selector) => screen.find(`.composer ${selector}`);
    this.#screen = screen;
    this.box = find("textarea");
    this.#controls = { text: this.box, beginning: find(".beginning input"), uses_beginning: find("> [type=checkbox]") };
    this.box.addEventListener("input", () => {
      fitToText(this.box);
      this.#announce();
    });
    onFiles(find("[type=file]"), screen.find(".conversation"), (files) => this.#attach(files));
    edits.addEventListener("change", () => this.#showButtons());
    addEventListener("pagehide", () => {
      this.#departures.clear(); // no answer will come, and what has been typed meanwhile needs a draft
      this.#bind();
      edits.flush();
    });
  }

  show({ box, writing }) {
    if (this.#isReplying && !writing) this.#announce(); // what was typed meanwhile can be read only now
    this.#isReplying = writing;
    this.#draft = box ?? this.#draft;
    this.#bind();
  }

  focus() {
    if (!isTouchScreen()) this.box.focus({ preventScroll: true }); // there, it would bring up the keyboard
  }

  toggleBeginning() {
    const { beginning, uses_beginning: checkbox } = this.#controls;
    checkbox.click();
    (checkbox.checked ? beginning : this.box).focus();
  }

  /** The box is emptied at once, and what is typed during `command` joins the draft that is on show afterwards. */
  async departing(command, rest = "") {
    if (this.box.dataset.field) this.#setText(rest);
    delete this.box.dataset.field;
    const departure = command();
    this.#departures.add(departure);
    try {
      return await departure;
    } finally {
      this.#departures.delete(departure);
      this.#bind();
    }
  }

  /** Resolves with whether there was anything to send. If that is refused, it is back in the box. */
  async send(text) {
    await this.settled();
    const chat = this.#draft?.chat;
    await this.#reading;
    const isStillThere = chat === this.#draft?.chat && this.box.dataset.field && this.box.value.startsWith(text);
    if (!isStillThere || this.#isImpersonating || !(text.trim() || this.#screen.find(".composer .file"))) return false;
    if (text.length > MAX_CHARACTERS) throw new Refusal(`A message may have ${MAX_CHARACTERS.toLocaleString("en")} characters; shorten it.`);
    const [key, rest] = [keyOf(this.box), this.box.value.slice(text.length)];
    edits.record(this.box, text);
    const sending = async () => {
      await this.#screen.ask("send", { text });
      edits.discard(key); // it could not be saved as a draft, but is a message now
    };
    await this.#whileBusy((is) => (this.#isSending = is), () => this.departing(sending, rest));
    return true;
  }

  settled() {
    return Promise.allSettled(this.#departures);
  }

  async impersonate() {
    await this.settled();
    if (this.#isImpersonating || !this.box.dataset.field) return;
    const { field } = this.box.dataset;
    const add = (piece) => this.box.dataset.field === field && this.#type(this.box.value + piece);
    this.focus();
    const asking = () => this.#screen.ask("impersonate", { text: this.box.value }, add);
    await this.#whileBusy((is) => (this.#isImpersonating = is), asking);
    this.#announce();
  }

  #bind() {
    if (!this.#draft) return;
    const typedMeanwhile = this.box.dataset.field ? null : this.box.value;
    for (const [part, control] of Object.entries(this.#controls)) {
      if (control === this.box && this.#departures.size) continue;
      control.dataset.field = JSON.stringify(["draft", this.#draft.chat, part]);
      control.dataset.value = JSON.stringify(this.#draft[part]);
    }
    if (typedMeanwhile === null || this.#departures.size) return;
    if (typedMeanwhile) this.#type([edits.latest(this.box), typedMeanwhile].filter(Boolean).join("\n"));
    else edits.show(keyOf(this.box));
  }

  #type(text) {
    this.#setText(text);
    edits.record(this.box, text);
  }

  #setText(text) {
    if (this.box.value !== text) this.box.value = text; // which would move the caret, and end an input method
    fitToText(this.box);
  }

  /** Lets the model prefill. If that fails, sending will say why. */
  #announce = throttled(TYPING_MS, async () => {
    const isWorthIt = this.box.dataset.field && this.box.value && !this.#isImpersonating;
    if (isWorthIt) await this.#screen.ask("typing").catch(() => {});
  });

  #attach(files) {
    forgetRefusals(this.#screen.root);
    const chat = this.settled().then(() => this.#draft?.chat ?? "");
    for (const file of files) this.#reading = this.#reading.then(async () => this.#read(file, await chat));
  }

  async #read(file, chat) {
    const waiting = this.#screen.refuse(`Reading ${file.name}…`, null, { kind: "note", lasts: true });
    try {
      await upload(`/attachments?${new URLSearchParams({ name: file.name, chat })}`, file);
      await this.#screen.ask("redraw"); // so that a Send that is waiting finds the file in the box
      this.#announce();
    } catch (refusal) {
      this.#screen.refuse(refusal.message);
    }
    waiting.remove();
    this.focus();
  }

  async #whileBusy(mark, work) {
    mark(true);
    this.#showButtons();
    try {
      await work();
    } finally {
      mark(false);
      this.#showButtons();
    }
  }

  #showButtons() {
    const { beginning, uses_beginning: checkbox } = this.#controls;
    const isBusy = this.#isSending || this.#isReplying || this.#isImpersonating;
    // A touch screen has no other way to queue a message, since Enter starts a line there.
    this.#screen.find(".send").hidden = isBusy && !(isTouchScreen() && this.box.value && !this.#isImpersonating);
    this.#screen.find(".stop").hidden = !isBusy;
    this.#screen.find('[data-action="beginning"]').ariaPressed = String(checkbox.checked);
    beginning.parentElement.hidden = !checkbox.checked;
  }
}
