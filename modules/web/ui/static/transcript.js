/** The messages on show. It follows a reply at the bottom; anywhere else, the text under the reader's eye stays still. */
class Transcript {
  static NEAR_BOTTOM_PX = 40;
  #scroller = find(".scroller");
  #cards = find(".cards");
  #editors = new Map(); // by card, so an edit outlasts a look at another chat
  #following = true;
  #atEnd = true; // whether the chat's newest message is on show
  #lastTop = 0;

  constructor() {
    this.#scroller.addEventListener("scroll", () => this.#noticeScrolling());
    new ResizeObserver(() => this.keepingPlace(() => {})).observe(this.#scroller);
  }

  get newest() {
    return this.#cards.querySelector(".newest");
  }

  follow() {
    this.#lastTop = this.#scroller.scrollTop;
    this.#following = true;
    this.keepingPlace(() => {});
  }

  place({ order, cards: changed, atEnd }) {
    const wanted = new Set(order);
    this.#atEnd = atEnd;
    [...this.#cards.children].filter((card) => !wanted.has(card.id)).forEach((card) => card.remove());
    order.forEach((id, index) => {
      const card = document.getElementById(id) ?? this.#newCard(id);
      if (this.#cards.children[index] !== card) this.#cards.insertBefore(card, this.#cards.children[index] ?? null);
      if (id in changed) draw(card.firstElementChild, changed[id]);
    });
  }

  keepingPlace(change) {
    const scroller = this.#scroller;
    if (!scroller.clientHeight) return change(); // another tab of the page is on show
    this.#noticeScrolling(); // its event may still be on the way
    const edge = scroller.getBoundingClientRect().top;
    const anchor = [...this.#cards.children].find((card) => card.getBoundingClientRect().bottom > edge);
    // Measured below the line that marks the model's view, which comes and goes.
    const anchorTop = () => anchor.querySelector(".horizon-place").getBoundingClientRect().bottom;
    const before = anchor && anchorTop();
    change();
    this.#following &&= this.#atEnd;
    if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    else if (anchor?.isConnected && anchorTop() !== before) scroller.scrollTop += anchorTop() - before;
    this.#lastTop = scroller.scrollTop;
    find(".to-end").hidden = this.#following || (this.#atEnd && this.#distanceToBottom < Transcript.NEAR_BOTTOM_PX);
  }

  reveal(id) {
    const card = document.getElementById(id);
    this.#following = false;
    card?.scrollIntoView({ block: "center" });
    card?.animate({ background: ["var(--accent-soft)", "transparent"] }, 2500);
  }

  /** `save(text, alsoAnswer)` resolves with whether it worked; until it has, the text stays in the editor. */
  edit(turn, text, save, closed) {
    const card = turn.closest(".card");
    if (this.#editors.has(card.id)) return card.querySelector("textarea").focus();
    const editor = fromTemplate("editor");
    const [box, answer] = [editor.querySelector("textarea"), editor.querySelector("[value=answer]")];
    const isLastQuestion = turn.matches(".user") && !card.nextElementSibling?.nextElementSibling && this.#atEnd;
    answer.hidden = !isLastQuestion;
    editor.onreset = () => {
      this.#editors.delete(card.id);
      editor.remove();
      closed();
    };
    editor.onsubmit = async (event) => {
      event.preventDefault();
      if (await save(box.value, event.submitter === answer)) editor.reset();
    };
    box.oninput = () => this.keepingPlace(() => fitToText(box));
    box.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) editor.reset();
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) editor.requestSubmit();
    };
    this.#editors.set(card.id, editor);
    card.append(editor);
    box.value = text;
    box.oninput();
    box.focus();
  }

  #newCard(id) {
    const card = Object.assign(document.createElement("div"), { id, className: "card" });
    card.append(document.createElement("div"), this.#editors.get(id) ?? "");
    return card;
  }

  get #distanceToBottom() {
    return this.#scroller.scrollHeight - this.#scroller.scrollTop - this.#scroller.clientHeight;
  }

  /** The least movement upwards lets go of the reply; coming back near the bottom takes hold again. */
  #noticeScrolling() {
    const top = this.#scroller.scrollTop;
    if (top === this.#lastTop || !this.#scroller.clientHeight) return;
    this.#following = this.#atEnd && this.#distanceToBottom < (top > this.#lastTop ? Transcript.NEAR_BOTTOM_PX : 2);
    this.#lastTop = top;
    find(".to-end").hidden = this.#atEnd && this.#distanceToBottom < Transcript.NEAR_BOTTOM_PX;
  }
}
