/** The box in which the user writes, with its files and the beginning of the reply. */
class Composer {
  static SLOW_MS = 400;
  static TYPING_MS = 1000;
  static MAX_FILE_MB = 32;
  static MAX_CHARACTERS = 1_000_000;
  box = find(".composer textarea");
  #beginning = find(".beginning input");
  #files = new Map(); // by their chips
  #reading = Promise.resolve();
  #sending = false;
  #impersonating = false;
  #replying = false;

  /** `request` is Connection.ask, for the chat on show. */
  constructor(request, sent) {
    Object.assign(this, { request, sent });
    const [form, picker] = [find(".composer"), find(".composer [type=file]")];
    form.onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    this.box.oninput = () => {
      this.#setText(this.box.value);
      this.#announce();
    };
    picker.onchange = () => {
      this.#attach([...picker.files]);
      picker.value = "";
    };
    const area = find(".conversation");
    area.ondragover = (event) => void (event.dataTransfer.types.includes("Files") && event.preventDefault());
    area.ondrop = (event) => {
      if (event.dataTransfer.files.length) event.preventDefault();
      this.#attach([...event.dataTransfer.files]);
    };
    this.#setText(sessionStorage.getItem("draft") ?? "");
  }

  get beginning() {
    return this.#beginning.parentElement.hidden ? "" : this.#beginning.value;
  }

  set replying(now) {
    if (this.#replying && !now) this.#announce(); // what was typed meanwhile can be read only now
    this.#replying = now;
    this.#showButtons();
  }

  toggleBeginning(button) {
    const row = this.#beginning.parentElement;
    row.hidden = !row.hidden;
    button.ariaPressed = String(!row.hidden);
    (row.hidden ? this.box : this.#beginning).focus();
  }

  detach(chip) {
    this.#files.delete(chip);
    chip.remove();
  }

  /** The text leaves the box only once the server has saved it. */
  async send() {
    if (this.#sending || this.#impersonating) return;
    this.#sending = true;
    await this.#reading;
    const [draft, chips] = [this.#draft, [...this.#files.keys()]];
    const slow = setTimeout(() => tell("This will be sent as soon as the model is ready.", "note"), Composer.SLOW_MS);
    try {
      if (!draft.text.trim() && !chips.length) return;
      if (this.#isTooLong) throw `A message may have ${Composer.MAX_CHARACTERS.toLocaleString("en")} characters; shorten it.`;
      tell("");
      this.sent();
      await this.request({ do: "send", ...draft, beginning: this.beginning });
      tell("");
      chips.forEach((chip) => this.detach(chip));
      if (this.box.value.startsWith(draft.text)) this.#setText(this.box.value.slice(draft.text.length));
    } catch (words) {
      tell(words);
    } finally {
      clearTimeout(slow);
      this.#sending = false;
    }
  }

  async impersonate() {
    if (this.#sending || this.#impersonating) return;
    this.#impersonating = true;
    this.#showButtons();
    this.box.focus();
    tell("");
    const add = (piece) => this.#setText(this.box.value + piece);
    await this.request({ do: "impersonate", text: this.box.value }, add).catch(tell);
    this.#impersonating = false;
    this.#showButtons();
    this.#announce();
  }

  get #draft() {
    return { text: this.box.value, attachments: [...this.#files.values()] };
  }

  /** Far longer ones would break the connection before the server could refuse them. */
  get #isTooLong() {
    const size = [...this.#files.values()].reduce((sum, file) => sum + file.text.length, this.box.value.length);
    return size > 2 * Composer.MAX_CHARACTERS;
  }

  /** Lets the model read ahead. If that fails, sending will say why. */
  #announce = throttled(Composer.TYPING_MS, () => {
    const isWorthIt = (this.box.value || this.#files.size) && !(this.#sending || this.#impersonating || this.#isTooLong);
    if (isWorthIt) this.request({ do: "typing", ...this.#draft }).catch(() => {});
  });

  #attach(files) {
    for (const file of files) this.#reading = this.#reading.then(() => this.#read(file)).catch(tell);
  }

  async #read(file) {
    if (file.size > Composer.MAX_FILE_MB << 20) throw `${file.name} has over ${Composer.MAX_FILE_MB} MB; attach a part of it.`;
    tell(`Reading ${file.name}…`, "note");
    const address = `/attachments?${new URLSearchParams({ name: file.name })}`;
    const answer = await fetch(address, { method: "POST", body: file }).catch(() => {
      throw `${file.name} could not be read; check that it is a file and that Longtalk is running.`;
    });
    const read = await answer.json();
    if (!answer.ok) throw read.detail;
    const chip = fromTemplate("file");
    chip.firstElementChild.textContent = read.name;
    find(".files").append(chip);
    this.#files.set(chip, read);
    tell("");
    this.box.focus();
    this.#announce();
  }

  #showButtons() {
    const isBusy = this.#replying || this.#impersonating;
    find(".send").hidden = isBusy;
    find(".stop").hidden = !isBusy;
  }

  #setText(text) {
    if (this.box.value !== text) this.box.value = text;
    fitToText(this.box);
    if (!this.#isTooLong) sessionStorage.setItem("draft", text);
  }
}
