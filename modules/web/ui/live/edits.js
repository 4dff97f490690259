// Saves every control that has a `data-field` as it is changed. fields.py is the other end.
//
// An edit belongs to its field's path, not to the control. It stays here, and on show, until the server has taken it,
// so neither a late answer nor a redraw nor a lost connection can change what was typed.

import { LOST, Refusal, connection } from "./connection.js";
import { isText, isTyped, moved, savedValue, showValue, valueOf } from "./controls.js";
import { fitToText } from "./dom.js";
import { forgetRefusals, refusalsBeside, refuse } from "./refusals.js";
import { keep, kept, release } from "./storage.js";

const SAVE_MS = 200;
// Far longer texts would break the connection before the server could refuse them.
export const MAX_CHARACTERS = 1_000_000;
export const TOO_LONG = `It may have ${MAX_CHARACTERS.toLocaleString("en")} characters; shorten it.`;

const screenOf = (control) => control.closest("[data-screen]").dataset.screen;
export const keyOf = (control) => `field ${screenOf(control)} ${control.dataset.field}`;
const labelOf = (control) => control.ariaLabel ?? control.closest("label")?.textContent ?? "";

/** Sends the event "change" when a refused edit comes or goes. */
class Edits extends EventTarget {
  #edits = new Map(kept("field ").map(([key, edit]) => [key, { ...edit, isChecked: true, refusal: null }]));
  #states = new WeakMap(); // of each control: what the server last said, its value at focus, and its line of refusal
  #saving = Promise.resolve();
  #timer = null;

  constructor() {
    super();
    const onField = (type, listener) =>
      document.addEventListener(type, ({ target }) => target.dataset?.field && listener(target));
    onField("input", (control) => this.record(control, valueOf(control)));
    onField("change", () => this.flush());
    onField("focusin", (control) => (this.#stateOf(control).atFocus = savedValue(control)));
    onField("focusout", () => setTimeout(() => this.show()));
    document.addEventListener("click", ({ target }) => this.#press(target));
    addEventListener("pagehide", () => this.#saveAtOnce());
    connection.whenConnected(() => this.flush({ again: true }));
  }

  /** The refused edits whose controls have left the page, by key. */
  get orphans() {
    const shown = new Set([...document.querySelectorAll("[data-field]")].map(keyOf));
    return [...this.#edits].filter(([key, edit]) => edit.refusal && !shown.has(key));
  }

  /** The value of its field, saved or not. */
  latest(control) {
    return this.#edits.get(keyOf(control))?.value ?? savedValue(control);
  }

  record(control, value) {
    const key = keyOf(control);
    const { seen = [savedValue(control)] } = this.#edits.get(key) ?? {};
    this.#edits.set(key, {
      screen: screenOf(control),
      path: JSON.parse(control.dataset.field),
      label: labelOf(control),
      value,
      seen,
      fallback: control.matches("input") && isTyped(control) ? this.#stateOf(control).atFocus : null,
      isChecked: isText(control),
      isTyped: isTyped(control),
      isText: isText(control),
    });
    forgetRefusals(control.closest(".field") ?? control);
    if (control.matches("textarea")) fitToText(control);
    this.show();
    this.#timer ??= setTimeout(() => this.flush(), SAVE_MS);
  }

  /** Resolves once each edit so far is saved or refused, or has to wait for the connection. */
  flush({ again = false } = {}) {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#keep();
    return (this.#saving = this.#saving.then(async () => {
      for (const key of [...this.#edits.keys()]) {
        const edit = this.#edits.get(key);
        if (edit && (again || !edit.refusal)) await this.#save(key, edit);
      }
    }));
  }

  /** The control goes back to what is saved. */
  discard(key) {
    this.#forget(key);
    this.show(key);
  }

  /** Brings every control up to date. The one in use keeps its spelling, such as "0." or "inn, ", unless `forced`. */
  show(forced = null) {
    for (const control of document.querySelectorAll("[data-field]")) {
      const [key, state] = [keyOf(control), this.#stateOf(control)];
      const said = `${key} ${control.dataset.value}`;
      if (state.key === key && state.said !== said) this.#forgetRefusedNumber(key); // a preset, say, has set another
      const edit = this.#edits.get(key);
      const isInUse = control === document.activeElement && isTyped(control) && key !== forced;
      if (edit ? !isInUse || state.key !== key : !isInUse || state.said !== said) {
        showValue(control, edit ? edit.value : savedValue(control));
      }
      if (!edit && state.said !== said) state.atFocus = savedValue(control); // it was changed elsewhere
      Object.assign(state, { key, said });
      control.toggleAttribute("data-unsaved", Boolean(edit));
      if (isTyped(control)) this.#showRefusal(control, key, edit);
    }
    this.dispatchEvent(new Event("change"));
  }

  async #save(key, edit) {
    const sent = edit.value;
    try {
      if (sent.length > MAX_CHARACTERS) throw new Refusal(TOO_LONG);
      const answer = connection.ask(commandFor(edit));
      if (connection.isOpen) edit.seen.push(sent); // the answer may be lost although it was saved
      await answer;
      edit.seen.splice(0, Infinity, sent); // a later edit shares the list
      if (this.#edits.get(key) === edit) this.#forget(key);
    } catch (refusal) {
      if (refusal.message === LOST) return;
      if (edit.fallback !== null && !refusal.confirm) {
        edit.seen.push(edit.fallback);
        edit.fallback = null; // it is in force now, and another attempt must not put it over a later value
      }
      if (this.#edits.get(key) === edit) this.#refuse(key, edit, refusal);
    }
    this.show();
  }

  /** What was typed stays for the user to mend. A choice goes back to the truth. */
  #refuse(key, edit, refusal) {
    const control = [...document.querySelectorAll("[data-field]")].find((each) => keyOf(each) === key);
    if (edit.isText || (edit.isTyped && control && !refusal.confirm)) return void (edit.refusal = refusal);
    this.#forget(key);
    if (control && !refusal.confirm) refuse(refusalsBeside(control), `Not saved. ${refusal.message}`);
  }

  #showRefusal(control, key, edit) {
    const state = this.#stateOf(control);
    if (state.refusal === edit?.refusal) return;
    state.line?.remove();
    if (!(state.refusal = edit?.refusal)) return;
    const insist = (value) => {
      this.#edits.set(key, { ...edit, value, seen: [savedValue(control)], refusal: null });
      this.show(key);
      this.flush();
    };
    const choices = edit.refusal.confirm && {
      [edit.refusal.confirm]: () => insist(edit.value),
      ...(control.matches("textarea") && { "Keep both": () => insist(`${savedValue(control)}\n${edit.value}`) }),
      "Keep the other": () => this.discard(key),
    };
    state.line = refuse(refusalsBeside(control), `Not saved. ${edit.refusal.message}`, { choices, lasts: true });
  }

  #press(button) {
    const { sets, moves } = button.dataset ?? {};
    if (!(sets || moves)) return;
    const control = button.closest(".field").querySelector("[data-field]");
    this.record(control, sets ?? moved(this.latest(control), button));
    this.show(keyOf(control));
    // The focus goes with a moved item, so that Enter moves it on.
    const again = () => moves && control.querySelector(`[aria-label="${button.ariaLabel}"]`).focus();
    this.flush().then(again);
  }

  #saveAtOnce() {
    this.#keep();
    for (const edit of this.#edits.values()) if (!edit.refusal) connection.ask(commandFor(edit)).catch(() => {});
  }

  #keep() {
    for (const [key, edit] of this.#edits) (edit.refusal && !edit.isText ? release : keep)(key, edit);
  }

  #forget(key) {
    this.#edits.delete(key);
    release(key);
  }

  #forgetRefusedNumber(key) {
    const edit = this.#edits.get(key);
    if (edit?.refusal && !edit.isText && !edit.refusal.confirm) this.#forget(key);
  }

  #stateOf(control) {
    if (!this.#states.has(control)) this.#states.set(control, { atFocus: null });
    return this.#states.get(control);
  }
}

function commandFor({ screen, path, value, seen, fallback, isChecked }) {
  return { screen, do: "save_field", arguments: { path, value, fallback, seen: isChecked ? seen : null } };
}

export const edits = new Edits();
