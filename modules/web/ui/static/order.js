// Runs once for a list that the user puts in order, with gr.HTML's `element`, `props` and `trigger`.

element.addEventListener("click", ({ target }) => {
  const { move } = target.dataset;
  if (!move) return;
  const { key } = target.closest("li").dataset;
  const order = props.value.filter((other) => other !== key);
  order.splice(Math.max(0, props.value.indexOf(key) + Number(move)), 0, key);
  props.value = order;
  trigger("input");
  // The focus goes with the item, so that Enter moves it on.
  requestAnimationFrame(() => element.querySelector(`[data-key="${key}"] [data-move="${move}"]`).focus());
});
