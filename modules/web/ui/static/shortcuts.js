// The keys of the Chat tab. The list in the dialog is made from this table.

const press = (selector) => () => transcript.newest?.querySelector(selector)?.click();
const editLastQuestion = () => [...element.querySelectorAll(".turn.user [data-action=edit]")].at(-1)?.click();
const isInBox = ({ target }) => target === composer.box;
const isInEmptyBox = (event) => isInBox(event) && !composer.box.value;
const isNotEditing = (event) => isInBox(event) || !event.target.matches("textarea, input");

const SHORTCUTS = [
  ["Enter", "Send", actions.send, isInBox],
  ["Shift+Enter", "Start a new line"],
  ["Escape", "Stop the reply", () => act("stop"), isNotEditing],
  ["Ctrl+Enter", "Regenerate", () => act(composer.box.value.trim() ? "send" : "regenerate"), isNotEditing],
  ["Alt+Enter", "Continue the reply", actions.continue, isNotEditing],
  ["←", "Previous version", press(".versions > :first-child"), isInEmptyBox],
  ["→", "Next version", press(".versions > :last-child"), isInEmptyBox],
  ["↑", "Edit your last turn", editLastQuestion, isInEmptyBox],
  ["Ctrl+Shift+Backspace", "Remove the last turn", press("[data-action=remove]"), isNotEditing],
  ["Ctrl+Shift+M", "Write for me", actions.impersonate],
  ["Ctrl+Shift+O", "New chat", actions.new],
  ["Ctrl+K", "Search all chats", actions.search],
  ["Ctrl+/", "This list", actions.shortcuts],
];
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑" };

document.addEventListener("keydown", (event) => {
  const isOnShow = element.offsetParent && !find("dialog[open]") && !event.target.closest(".editor");
  if (!isOnShow || event.isComposing || !event.key) return;
  const { key, ctrlKey, metaKey, altKey, shiftKey } = event;
  const held = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && key !== "/" && "Shift"];
  const name = [...held.filter(Boolean), ARROWS[key] ?? (key.length === 1 ? key.toUpperCase() : key)].join("+");
  const [, , run, applies = () => true] = SHORTCUTS.find(([keys]) => keys === name) ?? [];
  if (!run || !applies(event)) return;
  event.preventDefault();
  run();
});

for (const [keys, meaning] of SHORTCUTS) {
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  find("dialog dl").append(cell("dt", meaning), cell("dd", keys));
}
