// The keys of the Chat tab. The list in the dialog is made from this table.

import { create, isSeen, isTouchScreen } from "../live/dom.js";

const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑" };

/** Each has its keys, its meaning, what it does, and when. */
function shortcutsOf(screen) {
  const { box } = screen.composer;
  const act = (name) => () => screen.act(name);
  const send = () => screen.act("send", box, { text: box.value });
  const press = (selector) => () => screen.transcript.newest?.querySelector(selector)?.click();
  const editLastQuestion = () => [...screen.root.querySelectorAll(".turn.user [data-action=open_edit]")].at(-1)?.click();
  const isInBox = ({ target }) => target === box;
  const isInEmptyBox = (event) => isInBox(event) && !box.value;
  const isNotEditing = (event) => isInBox(event) || !event.target.matches("textarea, input");
  return [
    ["Enter", "Send", send, (event) => isInBox(event) && !isTouchScreen()],
    ["Shift+Enter", "Start a new line"],
    ["Escape", "Stop the reply", act("stop"), isNotEditing],
    ["Ctrl+Enter", "Regenerate", () => (box.value.trim() ? send() : screen.act("regenerate")), isNotEditing],
    ["Alt+Enter", "Continue the reply", act("continue_reply"), isNotEditing],
    ["←", "Previous swipe (version)", press(".versions > :first-child"), isInEmptyBox],
    ["→", "Next swipe (version)", press(".versions > :last-child"), isInEmptyBox],
    ["↑", "Edit your last turn", editLastQuestion, isInEmptyBox],
    ["Ctrl+Shift+Backspace", "Remove the last turn", press("[data-action=remove]"), isNotEditing],
    ["Ctrl+Shift+M", "Impersonate", act("impersonate")],
    ["Ctrl+Shift+O", "New chat", act("new")],
    ["Ctrl+K", "Search all chats", act("search")],
    ["Ctrl+/", "This list", () => screen.openDialog("shortcuts")],
  ];
}

const editorShortcuts = (editor) => [
  ["Escape", "Cancel", () => editor.querySelector("[data-action=close_edit]").click()],
  ["Ctrl+Enter", "Save", () => editor.requestSubmit()],
];

function nameOf({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const held = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && key !== "/" && "Shift"];
  return [...held.filter(Boolean), ARROWS[key] ?? (key.length === 1 ? key.toUpperCase() : key)].join("+");
}

export function listenForShortcuts(screen) {
  const shortcuts = shortcutsOf(screen);
  for (const [keys, meaning] of shortcuts) screen.find("dialog dl").append(create("dt", {}, meaning), create("dd", {}, keys));
  document.addEventListener("keydown", (event) => {
    if (!isSeen(screen.root) || screen.find("dialog[open]") || event.isComposing || !event.key) return;
    const editor = event.target.closest(".editor");
    const [, , run, applies = () => true] = (editor ? editorShortcuts(editor) : shortcuts).find(([keys]) => keys === nameOf(event)) ?? [];
    if (!run || !applies(event)) return;
    event.preventDefault();
    run();
  });
}
