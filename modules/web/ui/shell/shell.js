// What stands around every tab: the theme, Log out, a lost connection, and typed text that has nowhere to go.

import { LOST, Refusal, connection } from "../live/connection.js";
import { copyText, create } from "../live/dom.js";
import { edits } from "../live/edits.js";
import { Screen } from "../live/screen.js";
import { kept } from "../live/storage.js";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export class Shell extends Screen {
  #orphansShown = "";

  actions = {
    async logOut() {
      await edits.flush();
      await fetch("/logout", { method: "POST", redirect: "manual" }).catch(() => Promise.reject(new Refusal(LOST)));
      kept().forEach(([key]) => edits.discard(key)); // the next person at this browser must not find them
      location.reload();
    },
  };

  start() {
    super.start();
    const lost = Object.assign(this.find(".lost"), { textContent: LOST });
    connection.addEventListener("lost", () => (lost.hidden = false));
    connection.whenConnected(async () => {
      lost.hidden = true;
      const session = await fetch("/session").then((answer) => answer.json(), () => ({}));
      this.find('[data-action="logOut"]').hidden = !session.login;
    });
    edits.addEventListener("change", () => this.#showOrphans());
    systemIsDark.addEventListener("change", () => setTimeout(() => this.#applyTheme())); // after Gradio's own
  }

  get isInView() {
    return true;
  }

  show(view) {
    super.show(view);
    this.#applyTheme();
  }

  #applyTheme() {
    const theme = new URLSearchParams(location.search).get("__theme") ?? this.view?.theme ?? "system";
    document.body.classList.toggle("dark", theme === "system" ? systemIsDark.matches : theme === "dark");
  }

  /** Such as an edit to a lore entry that another tab has removed. */
  #showOrphans() {
    const orphans = edits.orphans.filter(([, edit]) => edit.isText && edit.value.trim());
    const now = JSON.stringify(orphans.map(([key, edit]) => [key, edit.refusal.message]));
    if (now === this.#orphansShown) return;
    this.#orphansShown = now;
    const button = (textContent, onclick) => create("button", { type: "button", className: "quiet", textContent, onclick });
    const lines = orphans.map(([key, { label, value, refusal }]) =>
      create(
        "div",
        { className: "alert", role: "alert" },
        create("span", {}, `What you typed in “${label}” is not saved. ${refusal.message}`),
        button("Copy it", () => copyText(value)),
        button("Discard it", () => edits.discard(key)),
        create("textarea", { value, readOnly: true, rows: 2, ariaLabel: "Unsaved text" }),
      ),
    );
    this.find(".orphans").replaceChildren(...lines);
  }
}
