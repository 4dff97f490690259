import { create, draw } from "../live/dom.js";

const NEAR_BOTTOM_PX = 40;

/** The messages on show. It follows a reply at the bottom; anywhere else, the text under the reader's eye stays still. */
export class Transcript {
  #scroller;
  #turns;
  #toEnd;
  #following = true;
  #atEnd = true; // whether the chat's newest message is on show
  #lastTop = 0;

  constructor(root) {
    [this.#scroller, this.#turns, this.#toEnd] = [".scroller", ".turns", ".to-end"].map((each) => root.querySelector(each));
    this.#scroller.addEventListener("scroll", () => this.#noticeScrolling());
    new ResizeObserver(() => this.keepingPlace(() => {})).observe(this.#scroller);
  }

  get newest() {
    return this.#turns.querySelector(".newest");
  }

  follow() {
    this.#lastTop = this.#scroller.scrollTop;
    this.#following = true;
    this.keepingPlace(() => {});
  }

  place({ order, turns: changed, atEnd }) {
    const wanted = new Set(order);
    this.#atEnd = atEnd;
    [...this.#turns.children].filter((turn) => !wanted.has(turn.id)).forEach((turn) => turn.remove());
    order.forEach((id, index) => {
      const turn = document.getElementById(id) ?? create("div", { id });
      if (this.#turns.children[index] !== turn) this.#turns.insertBefore(turn, this.#turns.children[index] ?? null);
      if (id in changed) draw(turn, changed[id]);
    });
  }

  keepingPlace(change) {
    const scroller = this.#scroller;
    if (!scroller.clientHeight) return change(); // another tab of the page is on show
    this.#noticeScrolling(); // its event may still be on the way
    const edge = scroller.getBoundingClientRect().top;
    const anchor = [...this.#turns.children].find((turn) => turn.getBoundingClientRect().bottom > edge);
    // Measured below the line that marks the model's view, which comes and goes.
    const anchorTop = () => anchor.querySelector(".context-start-anchor").getBoundingClientRect().bottom;
    const before = anchor && anchorTop();
    change();
    this.#following &&= this.#atEnd;
    if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    else if (anchor?.isConnected && anchorTop() !== before) scroller.scrollTop += anchorTop() - before;
    this.#lastTop = scroller.scrollTop;
    this.#toEnd.hidden = this.#following || (this.#atEnd && this.#distanceToBottom < NEAR_BOTTOM_PX);
  }

  reveal(id) {
    const turn = document.getElementById(id);
    this.#following = false;
    turn?.scrollIntoView({ block: "center" });
    turn?.animate({ background: ["var(--accent-soft)", "transparent"] }, 2500);
  }

  get #distanceToBottom() {
    return this.#scroller.scrollHeight - this.#scroller.scrollTop - this.#scroller.clientHeight;
  }

  /** The least movement upwards lets go of the reply; coming back near the bottom takes hold again. */
  #noticeScrolling() {
    const top = this.#scroller.scrollTop;
    if (top === this.#lastTop || !this.#scroller.clientHeight) return;
    this.#following = this.#atEnd && this.#distanceToBottom < (top > this.#lastTop ? NEAR_BOTTOM_PX : 2);
    this.#lastTop = top;
    this.#toEnd.hidden = this.#atEnd && this.#distanceToBottom < NEAR_BOTTOM_PX;
  }
}
