// Every refusal is shown beside the control that caused it: in the nearest `.refusals` around that.

import { LOST, connection } from "./connection.js";
import { create } from "./dom.js";

export const refusalsBeside = (control) => control.closest(":has(> .refusals)")?.querySelector(":scope > .refusals");

/** Adds a line, with a button for each of `choices`. One that `lasts` is its caller's to remove. */
export function refuse(refusals, words, { choices = {}, lasts = false, kind = "alert" } = {}) {
  const buttons = Object.entries(choices).map(([textContent, onclick]) =>
    create("button", { type: "button", className: "quiet", textContent, onclick }),
  );
  const line = create("p", { className: kind }, create("span", {}, words), ...buttons);
  line.toggleAttribute("data-lasts", lasts);
  refusals.append(line);
  line.scrollIntoView({ block: "nearest" });
  return line;
}

/** They were about an earlier attempt, or a state that has passed. */
export function forgetRefusals(within, isOver = () => true) {
  for (const line of within.querySelectorAll(".refusals > :not([data-lasts])")) if (isOver(line)) line.remove();
}

connection.addEventListener("connected", () => forgetRefusals(document, (line) => line.textContent.includes(LOST)));
