// A part of the page that the server draws. screen.py is the other end.
//
// `data-slot` is filled with the macro of that name. `data-action`, on a button or a form, runs the entry of that name
// in `actions`, or else the server's command, with every `data-arguments` around it. `data-opens` names a dialog.

import { connection } from "./connection.js";
import { draw, goToTab, isSeen, isTouchScreen } from "./dom.js";
import { edits } from "./edits.js";
import { forgetRefusals, refusalsBeside, refuse } from "./refusals.js";

export class Screen {
  view = null; // the last from the server
  actions = {};
  #underWay = new Set();
  #isWatched = false;
  #resumed = Promise.resolve();

  constructor(root) {
    this.root = root;
    this.name = root.dataset.screen;
    root.addEventListener("click", ({ target }) => this.#press(target));
    root.addEventListener("submit", (event) => this.#submit(event));
    connection.addEventListener(this.name, ({ detail }) => this.#receive(detail));
  }

  start() {
    connection.whenConnected(() => {
      this.#isWatched = this.isInView;
      this.#resumed = this.#ask({ do: "resume", arguments: this.resumeFrom, watch: this.#isWatched }).catch(() => {});
    });
    new ResizeObserver(() => this.#noticeVisibility()).observe(this.root);
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  get isInView() {
    return isSeen(this.root);
  }

  /** What the server has to be told after a reload or a restart. */
  get resumeFrom() {
    return JSON.parse(sessionStorage.getItem(this.name)) ?? {};
  }

  /** Resolves once the server knows where the screen was, and has drawn it if it is in view. */
  get resumed() {
    return this.#resumed;
  }

  /** What every command is told. */
  get context() {
    return {};
  }

  /** Where the focus goes when the control that had it is gone. */
  get home() {
    return null;
  }

  show({ slots }) {
    for (const [name, html] of Object.entries(slots)) draw(this.find(`[data-slot="${name}"]`), html);
  }

  /** A command comes after the edits that were made before it. */
  async ask(name, values = {}, onPiece = null) {
    const command = { do: name, arguments: { ...this.context, ...values } };
    await this.#resumed;
    await edits.flush();
    return this.#ask(command, onPiece);
  }

  /** Not after the edits, since one of those may be waiting for the very reply that this ends. */
  interrupt(name) {
    return this.#ask({ do: name, arguments: this.context });
  }

  /** Does what `control` stands for, unless the same is still under way, and shows any refusal beside it. */
  async act(name, control = this.root, more = {}) {
    const values = { ...argumentsAround(control), ...more };
    const key = JSON.stringify([name, values]);
    if (this.#underWay.has(key)) return false;
    this.#underWay.add(key);
    const [refusals, focused] = [refusalsBeside(control), this.#rememberFocus()];
    forgetRefusals(this.root);
    try {
      await (name in this.actions ? this.actions[name](values, control) : this.ask(name, values));
      if (control.matches("[data-action]")) control.closest("dialog")?.close();
      return true;
    } catch (refusal) {
      const choices = refusal.confirm && { [refusal.confirm]: () => this.act(name, control, { ...more, confirmed: true }) };
      this.refuse(refusal.message, refusals, { choices });
      return false;
    } finally {
      this.#underWay.delete(key);
      focused();
    }
  }

  /** The screen's own place for refusals stands in for one that is out of sight. */
  refuse(words, refusals = null, options = {}) {
    const isUsable = refusals?.isConnected && isSeen(refusals.parentElement);
    return refuse(isUsable ? refusals : this.find(".last-resort > .refusals"), words, options);
  }

  /** It is about what its `opener` was about, whatever changes behind it, and offers the opener's `data-suggests`. */
  openDialog(name, opener = null) {
    const [dialog, suggestion] = [this.find(`[data-dialog="${name}"]`), opener?.dataset.suggests];
    dialog.dataset.arguments = JSON.stringify({ ...this.context, ...argumentsAround(opener) });
    forgetRefusals(dialog);
    if (!dialog.open) dialog.showModal();
    if (suggestion !== undefined) Object.assign(dialog.querySelector("input"), { value: suggestion }).select();
    return dialog;
  }

  #ask(command, onPiece) {
    return connection.ask({ screen: this.name, ...command }, onPiece);
  }

  #receive({ view, error }) {
    if (error) {
      forgetRefusals(this.root, (line) => line.textContent === error);
      return this.refuse(error);
    }
    if (view.resume) sessionStorage.setItem(this.name, JSON.stringify(view.resume));
    const [focused, before] = [this.#rememberFocus(), this.view];
    this.show((this.view = view), before);
    edits.show();
    focused();
  }

  /** Returns a function that finds a place for the focus, if its control has gone meanwhile. */
  #rememberFocus() {
    const control = this.root.contains(document.activeElement) ? document.activeElement : null;
    const section = control?.closest(".section");
    return () => {
      const isLost = control && !isSeen(control) && [control, document.body].includes(document.activeElement);
      if (!isLost || isTouchScreen()) return; // there, focus would bring up the keyboard
      const near = [...(section?.querySelectorAll("select, button") ?? [])].find(isSeen);
      (near ?? this.home)?.focus({ preventScroll: true });
    };
  }

  async #noticeVisibility() {
    await this.#resumed;
    if (this.#isWatched === this.isInView) return;
    this.#isWatched = this.isInView;
    if (!this.#isWatched) forgetRefusals(this.root);
    this.#ask({ do: "redraw", watch: this.#isWatched }).catch(() => {});
  }

  #press(target) {
    const button = target.closest(":is([data-action], [data-opens], [data-closes], [data-tab]):not(form)");
    const { action, opens, closes, tab } = button?.dataset ?? {};
    if (action) this.act(action, button);
    else if (opens) this.openDialog(opens, button);
    else if (tab) goToTab(tab);
    else if (closes !== undefined) button.closest("dialog").close();
  }

  async #submit(event) {
    const form = event.target;
    if (!form.dataset.action) return;
    event.preventDefault();
    const entries = () => Object.fromEntries(new FormData(form));
    const sent = entries();
    const isDone = await this.act(form.dataset.action, form, { ...sent, ...argumentsAround(event.submitter ?? form) });
    if (isDone && "resets" in form.dataset && JSON.stringify(entries()) === JSON.stringify(sent)) form.reset();
  }
}

function argumentsAround(control) {
  const holder = control?.closest("[data-arguments]");
  return holder ? { ...argumentsAround(holder.parentElement), ...JSON.parse(holder.dataset.arguments) } : {};
}

// The second click of a double click lands on whatever has taken the first one's place.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("[data-screen] button, [data-action]:not(form)");
    if (event.detail < 2 || !button || "repeats" in button.dataset) return;
    event.stopPropagation();
    event.preventDefault();
  },
  true,
);
