// What the buttons of the Chat tab do. An action that is not listed goes to the server under its name.

const SEARCH_MS = 200;

const dialogFor = (name) => find(`[data-dialog="${name}"]`);
const messageOf = (button) => Number(button?.closest("[data-message]")?.dataset.message) || null;

function goToTab(name) {
  // A tab for which the bar has no room is in its menu.
  const tabs = [...document.querySelectorAll("#tabs > .tab-wrapper :is([role=tab], .overflow-dropdown button)")];
  tabs.find((tab) => tab.textContent.trim() === name).click();
}

async function openChat(command) {
  find(".chat").classList.remove("drawer-open");
  tell("");
  await ask(command);
  transcript.follow();
  composer.box.focus();
}

function openCharacter({ id, fresh = false }) {
  goToTab("Chat");
  openChat({ do: "character", character: id, fresh });
}

/** For the newest reply, unless `message` names an earlier one. */
async function write(action, message) {
  if (!shown?.chat) return;
  tell("");
  const isNewest = !message || message === messageOf(transcript.newest);
  if (isNewest && !shown.atEnd) await actions.toEnd();
  if (isNewest) transcript.follow();
  ask({ do: action, message, beginning: composer.beginning });
}

const actions = {
  new: () => openChat({ do: "open", chat: null }),
  toEnd: () => openChat({ do: "open" }),
  async open({ dataset: { chat, place } }) {
    await openChat(place ? { do: "open_at", chat, place: Number(place) } : { do: "open", chat });
    if (place) transcript.reveal(`turn-${chat}-${place}`);
  },
  character: ({ dataset }) => openCharacter({ id: dataset.character, fresh: "fresh" in dataset }),
  drawer: () => find(".chat").classList.toggle("drawer-open"),
  search() {
    find(".chat").classList.add("drawer-open");
    find(".search").select();
  },
  shortcuts: () => answerTo(dialogFor("shortcuts")),

  // The box
  send: () => composer.send(),
  attach: () => find(".composer [type=file]").click(),
  detach: (button) => composer.detach(button.parentElement),
  impersonate: () => composer.impersonate(),
  beginning: (button) => composer.toggleBeginning(button),

  // A message
  regenerate: (button) => write("regenerate", messageOf(button)),
  continue: () => write("continue"),
  version: (button) => ask({ do: "version", message: messageOf(button), version: Number(button.dataset.version) }),
  branch: (button) => openChat({ do: "branch", message: messageOf(button) }),
  async edit(button) {
    const [turn, message] = [button.closest(".turn"), messageOf(button)];
    const source = await ask({ do: "source", message });
    const save = async (text, alsoAnswer) => {
      const saved = await ask({ do: "edit", message, text });
      if (saved && alsoAnswer) write("regenerate");
      return saved;
    };
    if (source) transcript.edit(turn, source.result, save, () => composer.box.focus());
  },
  async remove(button) {
    const message = messageOf(button);
    if (await ask({ do: "remove", message })) offerUndo([...removed, message]);
    composer.box.focus();
  },
  async undo() {
    if (await ask({ do: "restore", message: removed.at(-1) })) offerUndo(removed.slice(0, -1));
  },
  copyTurn(button) {
    copyText(button.closest(".turn").querySelector("article > .text").innerText);
    button.animate({ color: ["var(--accent)", "var(--accent)"], background: ["var(--accent-soft)", "none"] }, 900);
  },
  copy(button) {
    copyText(button.closest("figure").querySelector("code").textContent);
    button.textContent = "Copied";
  },

  // The chat
  async note() {
    const [chat, dialog, saved] = [shown.chat, dialogFor("note"), await ask({ do: "note" })];
    if (!saved) return;
    const box = Object.assign(dialog.querySelector("textarea"), { value: saved.result });
    while (await answerTo(dialog)) if (await ask({ do: "set_note", chat, text: box.value })) break;
  },
  async export() {
    const [chat, suffix] = [shown.chat, await answerTo(dialogFor("export"))];
    if (suffix) Object.assign(document.createElement("a"), { href: `/chats/${chat}.${suffix}`, download: "" }).click();
  },
  async rename() {
    const [chat, input] = [shown.chat, find("dialog input")];
    input.value = find("h1").textContent;
    input.select();
    if (await answerTo(dialogFor("rename"))) ask({ do: "rename", chat, title: input.value });
  },
  async delete() {
    const chat = shown.chat;
    if (await answerTo(dialogFor("delete"))) await ask({ do: "delete", chat });
    searchChats();
  },
  async prompt() {
    const prompt = await ask({ do: "prompt" });
    if (!prompt) return;
    find("dialog pre").textContent = prompt.result;
    answerTo(dialogFor("prompt"));
  },
};

const searchChats = throttled(SEARCH_MS, async () => {
  const query = find(".search").value.trim();
  const found = query && (await ask({ do: "search", query }));
  draw(find(".hits"), found?.result ?? "");
  find(".hits").hidden = !query;
  find('[data-slot="chats"]').hidden = Boolean(query);
});

function act(action, button) {
  return action in actions ? actions[action](button) : ask({ do: action, message: messageOf(button) });
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action], [data-tab]");
  const { action, tab } = button?.dataset ?? {};
  if (tab) goToTab(tab);
  else if (action) act(action, button);
});
document.addEventListener("longtalk:character", ({ detail }) => openCharacter(detail));
find(".search").addEventListener("input", searchChats);
