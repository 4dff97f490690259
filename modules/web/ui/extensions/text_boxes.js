// Gradio's text boxes report `input` only on keypress, which misses Backspace, pasting and every input method.
document.addEventListener("input", ({ target }) => {
  if (target.dataset.testid === "textbox") target.dispatchEvent(new KeyboardEvent("keypress", { bubbles: true }));
});
