// The badges that say where an answer comes from.

import { make, setText } from "./dom.js";

export class AnswerBadges {
  #model = make("span", { className: "badge by" });
  #taught = make("span", { className: "badge" });
  elements = [this.#model, this.#taught];

  /** Names the model unless it is the usual one. Without a result, nothing is shown. */
  show({ model, taught, unfamiliar } = {}) {
    setText(this.#model, !model || ["default", "detector"].includes(model) ? "" : `By ${model}`);
    setText(this.#taught, unfamiliar ? "Unfamiliar" : taught ? "Taught" : "");
    this.#taught.className = `badge ${unfamiliar ? "unknown" : "live"}`;
  }
}
