/** A screen's line to the server (live.py). It comes back by itself after a restart. */
class Connection {
  static RETRY_MS = 1000;
  static LOST = "Longtalk is not running. Start it again, and this page carries on where it was.";
  #socket;
  #waiting = new Map();
  #lastId = 0;

  constructor(path, listener) {
    Object.assign(this, { path, listener });
    this.#open();
  }

  /** Resolves with the command's result once the view shows its effect; rejects with words for the user. */
  ask(command, onPiece) {
    return new Promise((resolve, reject) => {
      if (this.#socket.readyState !== WebSocket.OPEN) return reject(Connection.LOST);
      this.#waiting.set(++this.#lastId, { resolve, reject, onPiece });
      // Half of an emoji, left by cutting and pasting, cannot be stored.
      const wellFormed = (_, value) => value?.toWellFormed?.() ?? value;
      this.#socket.send(JSON.stringify({ ...command, id: this.#lastId }, wellFormed));
    });
  }

  #open() {
    this.#socket = new WebSocket(location.origin.replace(/^http/, "ws") + this.path);
    this.#socket.onopen = () => this.listener.connected();
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => {
      this.#waiting.forEach(({ reject }) => reject(Connection.LOST));
      this.#waiting.clear();
      this.listener.failed(Connection.LOST);
      setTimeout(() => this.#open(), Connection.RETRY_MS);
    };
  }

  #receive({ view, answers, piece, result, error }) {
    const asker = this.#waiting.get(answers);
    if (piece) return asker?.onPiece(piece);
    this.#waiting.delete(answers);
    if (view) this.listener.changed(view);
    else if (error) (asker?.reject ?? this.listener.failed)(error);
    else asker?.resolve(result);
  }
}
