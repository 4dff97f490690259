// Reads and sets the controls of controls.html. edits.js decides when.

import { fitToText } from "./dom.js";

export const isText = (control) => control.matches("textarea, input[type=text]");
export const isTyped = (control) => isText(control) || control.type === "number";
export const savedValue = (control) => JSON.parse(control.dataset.value);

export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  return control.matches("select, [type=radio]") ? JSON.parse(control.value) : control.value;
}

export function showValue(control, value) {
  if (control.type === "checkbox") control.checked = value;
  else if (control.type === "radio") control.checked = control.value === JSON.stringify(value);
  else if (!control.matches("ol")) {
    const text = control.matches("select") ? JSON.stringify(value) : String(value).replace(/\r\n?/g, "\n");
    if (control.value === text) return;
    control.value = text;
    if (control.matches("textarea")) fitToText(control);
  }
}

/** `order` after a click on one of the arrows of its list. */
export function moved(order, arrow) {
  const { key } = arrow.closest("li").dataset;
  const position = Math.max(0, order.indexOf(key) + Number(arrow.dataset.moves));
  return order.filter((other) => other !== key).toSpliced(position, 0, key);
}
