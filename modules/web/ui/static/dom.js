// What the Chat and Notebook tabs share. `element` is gr.HTML's.

const find = (selector) => element.querySelector(selector);

/** Makes `place` hold `html`, touching only what differs, so focus, selection and open folds survive. */
function draw(place, html) {
  const wanted = Object.assign(document.createElement("template"), { innerHTML: html.trim() });
  matchChildren(place, wanted.content);
}

function matchChildren(old, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (present.isEqualNode(node)) return;
    else if (node.nodeType !== Node.ELEMENT_NODE) present.data = node.data;
    else {
      for (const name of present.getAttributeNames()) {
        if (name !== "open" && !node.hasAttribute(name)) present.removeAttribute(name);
      }
      for (const { name, value } of node.attributes) {
        if (present.getAttribute(name) !== value) present.setAttribute(name, value);
      }
      matchChildren(present, node);
    }
  });
  while (old.childNodes.length > nodes.length) old.lastChild.remove();
}

function fromTemplate(name) {
  return find(`template.${name}`).content.firstElementChild.cloneNode(true);
}

function tell(words, kind = "alert") {
  Object.assign(find(".notice"), { textContent: words, className: `notice ${kind}`, hidden: !words });
}

/** Resolves with the value of the button that closed it; that of Cancel is empty. */
function answerTo(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

/** Not `navigator.clipboard`, which is missing when the page comes from another computer without HTTPS. */
function copyText(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true });
  document.execCommand("copy");
}

/** Its parent keeps its height meanwhile, or the messages would scroll. */
function fitToText(textarea) {
  const parent = textarea.parentElement;
  parent.style.minHeight = `${parent.offsetHeight}px`;
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
  parent.style.minHeight = "";
}

/** Runs `work` at the first call, then at most once in `ms`, and always after the last call. */
function throttled(ms, work) {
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
