const OFFER_MS = 9 * 60_000; // a little less than the server keeps a removed message

/** The removed messages that can still be brought back. One that no longer can is erased. */
export class Undo {
  #screen;
  #offered = [];
  #toErase = [];
  #timer = null;

  constructor(screen) {
    this.#screen = screen;
  }

  async remove(message) {
    await this.#screen.ask("remove", { message });
    this.#timer ??= setTimeout(() => this.withdraw(), OFFER_MS);
    this.#offer([...this.#offered, message]);
  }

  async bringBack() {
    await this.#screen.ask("remove", { message: this.#offered.at(-1), removed: false });
    this.#offer(this.#offered.slice(0, -1));
  }

  withdraw() {
    this.#toErase.push(...this.#offered);
    this.#offer([]);
    this.eraseWhenIdle();
  }

  /** Erasing rewrites the search index, which would hold up a reply. If this fails, the server does it later. */
  eraseWhenIdle() {
    if (this.#screen.view.writing) return;
    for (const message of this.#toErase.splice(0)) this.#screen.ask("erase", { message }).catch(() => {});
  }

  #offer(messages) {
    this.#offered = messages;
    if (!messages.length) this.#timer = clearTimeout(this.#timer);
    this.#screen.find(".undo").hidden = !messages.length;
    this.#screen.find(".undo span").textContent = messages.length > 1 ? `${messages.length} turns were removed.` : "A turn was removed.";
  }
}
