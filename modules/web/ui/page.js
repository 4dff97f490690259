// Starts each screen once Gradio has put its frame into the page. All are fetched at once, while the server is there.

import { CharactersScreen } from "./characters/characters.js";
import { ChatScreen } from "./chat/chat.js";
import "./extensions/text_boxes.js";
import { Screen } from "./live/screen.js";
import { NotebookScreen } from "./notebook/notebook.js";
import { Shell } from "./shell/shell.js";

const SCREENS = { characters: CharactersScreen, chat: ChatScreen, notebook: NotebookScreen, shell: Shell };

export function start(element) {
  const root = element.querySelector("[data-screen]");
  new (SCREENS[root.dataset.screen] ?? Screen)(root).start();
}
