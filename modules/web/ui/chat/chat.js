// Connects the parts of the Chat tab. The server draws; this places.

import { connection } from "../live/connection.js";
import { draw, goToTab, throttled } from "../live/dom.js";
import { edits } from "../live/edits.js";
import { forgetRefusals } from "../live/refusals.js";
import { Screen } from "../live/screen.js";
import { actionsOf } from "./actions.js";
import { Composer } from "./composer.js";
import { listenForShortcuts } from "./shortcuts.js";
import { Transcript } from "./transcript.js";
import { Undo } from "./undo.js";

const NEW_CHAT = "new";
const SEARCH_MS = 200;

export class ChatScreen extends Screen {
  transcript = new Transcript(this.root);
  composer = new Composer(this);
  undo = new Undo(this);
  actions = actionsOf(this);

  start() {
    super.start();
    listenForShortcuts(this);
    const tellVisibility = () => this.ask("visibility", { is_hidden: document.hidden }).catch(() => {});
    connection.whenConnected(() => document.hidden && tellVisibility());
    document.addEventListener("visibilitychange", tellVisibility);
    this.find(".search").addEventListener("input", this.search);
    // The two ways that the manual gives to extensions.
    document.addEventListener("longtalk:character", ({ detail }) => this.#openCharacter(detail.id, detail.fresh));
    document.addEventListener("click", ({ target }) => {
      const button = target.closest("[data-character]");
      if (button?.dataset.action === "character") this.#openCharacter(button.dataset.character, "fresh" in button.dataset);
    });
    this.composer.focus();
  }

  /** Other tabs open chats, and must find it up to date. */
  get isInView() {
    return true;
  }

  get resumeFrom() {
    if (this.view) return { chat: this.view.chat, span: this.view.span };
    const wanted = location.hash.slice(1);
    return wanted ? { chat: wanted === NEW_CHAT ? null : wanted } : { latest: true };
  }

  get context() {
    return { chat: this.view?.chat ?? null };
  }

  get home() {
    return this.composer.box;
  }

  show(view, before) {
    this.transcript.keepingPlace(() => {
      super.show(view);
      this.transcript.place(view);
      this.composer.show(view);
      edits.show(); // it sizes the editors
    });
    this.undo.eraseWhenIdle();
    if (view.model !== before?.model) forgetRefusals(this.root);
    if (view.chat === before?.chat) return;
    history.replaceState(null, "", `#${view.chat ?? NEW_CHAT}`);
    this.undo.withdraw();
    this.transcript.follow();
  }

  /** For a command that leads to another chat, or to another part of this one. */
  async go(name, values) {
    this.root.classList.remove("drawer-open");
    this.composer.focus();
    await this.composer.departing(() => this.ask(name, values));
    this.transcript.follow();
  }

  search = throttled(SEARCH_MS, async () => {
    const query = this.find(".search").value.trim();
    const hits = query && (await this.ask("search", { query }).catch((refusal) => void this.refuse(refusal.message)));
    draw(this.find(".hits"), hits ?? "");
    this.find(".hits").hidden = !query;
    this.find('[data-slot="chats"]').hidden = Boolean(query);
  });

  async #openCharacter(character, fresh = false) {
    goToTab("Chat");
    await this.act("open_character", this.root, { character, fresh });
    this.composer.focus(); // the tab is on show by now
  }
}
