// Holds what the server has not yet confirmed, so that closing the tab or logging in again does not lose it.

const PREFIX = "unsaved ";
const unkept = new Set();

export function keep(key, value) {
  try {
    localStorage.setItem(PREFIX + key, JSON.stringify(value));
    unkept.delete(key);
  } catch {
    unkept.add(key); // too large, or the browser allows no storage
  }
}

export function release(key) {
  localStorage.removeItem(PREFIX + key);
  unkept.delete(key);
}

/** The keys that start so, each with its value. */
export function kept(start = "") {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + start));
  return keys.map((key) => [key.slice(PREFIX.length), JSON.parse(localStorage.getItem(key))]);
}

addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
