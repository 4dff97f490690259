// Small tools for the document.

/** Makes `slot` hold `html`, touching only what differs, so focus, selection and open folds survive. */
export function draw(slot, html) {
  matchChildren(slot, create("template", { innerHTML: html.trim() }).content);
}

/** An element that has a key never turns into one with another, so focus and typing cannot pass to it. */
const keyOf = ({ dataset }) => dataset?.key ?? dataset?.field ?? dataset?.action;
const isAlike = (one, other) => one.nodeName === other.nodeName && keyOf(one) === keyOf(other);

function matchChildren(parent, wanted) {
  const nodes = [...wanted.childNodes];
  const keys = new Set(nodes.map(keyOf).filter(Boolean));
  let present = parent.firstChild;
  const dropPresent = () => ([present] = [present.nextSibling, present.remove()]);
  for (const node of nodes) {
    let twin = present;
    while (keyOf(node) && twin && !isAlike(twin, node)) twin = twin.nextSibling;
    if (twin && isAlike(twin, node)) {
      while (present !== twin) dropPresent();
      present = twin.nextSibling;
      match(twin, node);
    } else {
      parent.insertBefore(node, present);
      if (present && !keys.has(keyOf(present))) dropPresent();
    }
  }
  while (present) dropPresent();
}

function match(present, node) {
  if (present.isEqualNode(node)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (present.data = node.data);
  const isOurs = (name) => name === "open" || (name === "style" && present.matches("textarea"));
  for (const name of present.getAttributeNames()) {
    if (!isOurs(name) && !node.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (!isOurs(name) && present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  if (!("untouched" in node.dataset)) matchChildren(present, node);
}

export function create(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const isSeen = (element) => element.getClientRects().length > 0;
export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

export function goToTab(name) {
  // A tab for which the bar has no room is in its menu.
  const tabs = [...document.querySelectorAll("#tabs > .tab-wrapper :is([role=tab], .overflow-dropdown button)")];
  tabs.find((tab) => tab.textContent.trim() === name).click();
}

/** Not `navigator.clipboard`, which is missing when the page comes from another computer without HTTPS. */
export function copyText(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const listening = new AbortController();
  const { signal } = listening;
  // With nothing selected, Safari copies only if this event is cancelled.
  document.addEventListener("beforecopy", (event) => event.preventDefault(), { signal });
  document.addEventListener("copy", put, { signal });
  document.execCommand("copy");
  listening.abort();
}

/** Its parent keeps its height meanwhile, or the page would scroll. */
export function fitToText(textarea) {
  if (!isSeen(textarea)) return;
  const parent = textarea.parentElement;
  parent.style.minHeight = `${parent.offsetHeight}px`;
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight + textarea.offsetHeight - textarea.clientHeight}px`;
  parent.style.minHeight = "";
}

/** Runs `work` at the first call, then at most once in `ms`, and always after the last call. */
export function throttled(ms, work) {
  let resting = false;
  let wanted = false;
  return async function run() {
    if ((wanted = resting)) return;
    resting = true;
    await work();
    setTimeout(() => {
      resting = false;
      if (wanted) run();
    }, ms);
  };
}

/** Calls `take` with the files that are chosen in `picker` or dropped on `area`. */
export function onFiles(picker, area, take) {
  picker.addEventListener("change", () => {
    take([...picker.files]);
    picker.value = "";
  });
  area?.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  area?.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
}
