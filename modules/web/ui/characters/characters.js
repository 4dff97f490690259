// The Characters tab's files: those that are imported, a picture, and an exported card.

import { Refusal, download, upload } from "../live/connection.js";
import { onFiles } from "../live/dom.js";
import { edits } from "../live/edits.js";
import { Screen } from "../live/screen.js";

const MAX_FILES = 1000;

const addressOf = (character) => `/characters/${encodeURIComponent(character)}`;

export class CharactersScreen extends Screen {
  #importPicker = this.find("#import-files [type=file]");
  #picturePicker = this.find("#character-picker > [type=file]");

  actions = {
    chat: ({ character }) => document.dispatchEvent(new CustomEvent("longtalk:character", { detail: { id: character } })),
    chooseFiles: () => this.#importPicker.click(),
    choosePicture: () => this.#picturePicker.click(),
    setPicture: ({ character, file }) => upload(`${addressOf(character)}/picture`, file),
    importFiles: ({ files }) => this.#import(files),
    async export({ character }) {
      await edits.flush();
      await download(`${addressOf(character)}/card.png`);
    },
    add_part: async (values, button) => {
      const list = button.closest(".part-list");
      await this.ask("add_part", values);
      list.querySelector(".part :is(input, textarea)")?.focus();
    },
  };

  start() {
    super.start();
    const names = (files) => files.map(({ name }) => name); // they tell one import from another that is under way
    const zone = this.find('[data-action="chooseFiles"]');
    onFiles(this.#importPicker, zone, (files) => this.act("importFiles", zone, { files, names: names(files) }));
    onFiles(this.#picturePicker, null, ([file]) => this.act("setPicture", this.find('[data-action="choosePicture"]'), { file }));
  }

  async #import(files) {
    if (files.length > MAX_FILES) throw new Refusal("Choose up to 1,000 files at a time, or import their whole folder.");
    const form = new FormData();
    for (const file of files) form.append("files", file);
    await this.ask("pick", await (await upload("/imports", form)).json());
  }
}
