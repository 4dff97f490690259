// The page's line to the server (tab.py). It comes back by itself after a restart.

const RETRY_MS = 1000;
const MAX_FILE_MB = 32;
export const LOST = "Longtalk is not running. Start it again, and this page carries on where it was.";

/** Why something was not done, in words for the user. `confirm` labels a button that does it all the same. */
export class Refusal extends Error {
  constructor(words, confirm) {
    super(words);
    this.confirm = confirm;
  }
}

/** Sends the events "connected", "lost", and one under its name for each change to a screen. */
class Connection extends EventTarget {
  #socket;
  #waiting = new Map();
  #lastId = 0;

  constructor() {
    super();
    this.#open();
  }

  get isOpen() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  /** Resolves with the command's result once the view shows its effect. */
  ask(command, onPiece) {
    return new Promise((resolve, reject) => {
      if (!this.isOpen) return reject(new Refusal(LOST));
      this.#waiting.set(++this.#lastId, { resolve, reject, onPiece });
      // Half of an emoji, left by cutting and pasting, cannot be stored.
      const wellFormed = (_, value) => value?.toWellFormed?.() ?? value;
      this.#socket.send(JSON.stringify({ ...command, id: this.#lastId }, wellFormed));
    });
  }

  /** Calls `listener` now if the line is open, and whenever it opens. */
  whenConnected(listener) {
    this.addEventListener("connected", listener);
    if (this.isOpen) listener();
  }

  #open() {
    this.#socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/live`);
    this.#socket.onopen = () => this.dispatchEvent(new Event("connected"));
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => this.#recover();
  }

  async #recover() {
    this.#waiting.forEach(({ reject }) => reject(new Refusal(LOST)));
    this.#waiting.clear();
    // A browser does not say why a WebSocket was refused.
    const session = await fetch("/session").catch(() => null);
    if (session?.status === 401) return location.reload();
    this.dispatchEvent(new Event("lost"));
    setTimeout(() => this.#open(), RETRY_MS);
  }

  #receive(message) {
    const { screen, answers, piece, result, error, confirm } = message;
    if (screen) return this.dispatchEvent(new CustomEvent(screen, { detail: message }));
    const asker = this.#waiting.get(answers);
    if (piece) return asker?.onPiece(piece);
    this.#waiting.delete(answers);
    if (error) asker?.reject(new Refusal(error, confirm));
    else asker?.resolve(result);
  }
}

export const connection = new Connection();

/** For what does not fit the line: files on their way in or out. */
async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Refusal(connection.isOpen ? "The file could not be read; check that it is a file, not a folder." : LOST);
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Refusal(typeof detail === "string" ? detail : `Longtalk answered with error ${response.status}; reload the page.`);
}

/** `body` is a file, or a form with several. */
export async function upload(address, body) {
  if (body.size > MAX_FILE_MB << 20) throw new Refusal(`${body.name} has over ${MAX_FILE_MB} MB; choose a smaller file.`);
  return request(address, { method: "POST", body });
}

/** Not a plain link, whose failure only the browser's list of downloads would show. */
export async function download(address) {
  const response = await request(address);
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
