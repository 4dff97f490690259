// What the buttons of the Chat tab do. An action that is not listed goes to the server under its name.

import { download } from "../live/connection.js";
import { copyText, draw } from "../live/dom.js";
import { edits, keyOf } from "../live/edits.js";

export function actionsOf(screen) {
  const { composer, transcript, undo } = screen;

  async function toEnd() {
    if (!screen.view.atEnd) await screen.ask("open");
    transcript.follow();
  }

  /** For the newest reply, unless `control` stands in an earlier one. */
  async function write(name, values, control) {
    if (!screen.view?.chat) return;
    if (!control?.closest(".turn:not(.newest)")) await toEnd();
    await screen.ask(name, values);
  }

  return {
    // Finding a chat
    new: () => screen.go("open", { chat: null }),
    toEnd,
    async open({ chat, position = null }) {
      await screen.go("open", { chat, position });
      if (position !== null) transcript.reveal(`turn-${chat}-${position}`);
    },
    open_character: (values) => screen.go("open_character", values),
    drawer: () => screen.root.classList.toggle("drawer-open"),
    search() {
      screen.root.classList.add("drawer-open");
      screen.find(".search").select();
    },

    // The box
    async send({ text = composer.box.value }) {
      transcript.follow();
      if (await composer.send(text)) undo.withdraw();
    },
    async stop() {
      await composer.settled();
      await screen.interrupt("stop");
    },
    take_back: (values) => screen.go("take_back", values),
    attach: () => screen.find(".composer [type=file]").click(),
    impersonate: () => composer.impersonate(),
    beginning: () => composer.toggleBeginning(),

    // A message
    regenerate: (values, control) => write("regenerate", values, control),
    more_versions: (values, control) => write("more_versions", values, control),
    continue_reply: () => write("continue_reply"),
    branch: (values) => screen.go("branch", values),
    async open_edit(values, button) {
      const holder = button.closest(".turn").parentElement;
      await screen.ask("open_edit", values);
      holder.querySelector(".editor textarea")?.focus();
    },
    async save_edit({ message, answer }, form) {
      const box = form.querySelector("textarea");
      const key = keyOf(box);
      box.readOnly = true; // later typing would open the editor again
      await screen.ask("save_edit", { message, text: box.value }).finally(() => (box.readOnly = false));
      edits.discard(key);
      if (answer) await write("regenerate");
    },
    close_edit(values, button) {
      edits.discard(keyOf(button.form.querySelector("textarea")));
      return screen.ask("close_edit", values);
    },
    remove: ({ message }) => undo.remove(message),
    undo: () => undo.bringBack(),
    copyTurn({ source }, button) {
      copyText(source);
      button.animate({ color: ["var(--accent)", "var(--accent)"], background: ["var(--accent-soft)", "none"] }, 900);
    },
    copy(_, button) {
      copyText(button.closest("figure").querySelector("code").textContent);
      button.textContent = "Copied";
    },

    // The chat
    export: ({ chat, suffix }) => download(`/chats/${chat}.${suffix}`),
    async delete(values) {
      await screen.go("delete", values);
      screen.search();
    },
    async characters() {
      const select = screen.find('[data-dialog="character"] select');
      select.replaceChildren();
      draw(select, await screen.ask("characters"));
      screen.openDialog("character");
    },
    async prompt() {
      screen.find("dialog pre").textContent = await screen.ask("prompt");
      screen.openDialog("prompt");
    },
  };
}
