// The list of a source's questions, each with its newest answer and that answer's age.

import { element, make, setText } from "../common/dom.js";
import { age, answerText, questionText } from "../common/words.js";

export class Cards {
  #cards = new Map();
  #onSelect;
  #onRemove;

  constructor(onSelect, onRemove) {
    [this.#onSelect, this.#onRemove] = [onSelect, onRemove];
  }

  show(queries, selectedId) {
    for (const [id, { item }] of this.#cards) {
      if (queries.some((query) => query.id === id)) continue;
      item.remove();
      this.#cards.delete(id);
    }
    for (const query of queries) {
      const { choose, remove, question } = this.#cards.get(query.id) ?? this.#add(query.id);
      setText(question, questionText(query));
      choose.ariaPressed = query.id === selectedId;
      remove.ariaLabel = `Remove: ${questionText(query)}`;
    }
  }

  /** `answers` has a `result` and a `takenAt` by query. */
  refresh(answers, alerting) {
    for (const [id, card] of this.#cards) {
      const { result, takenAt } = answers.get(id) ?? {};
      setText(card.answer, result ? answerText(result) : "…");
      setText(card.age, result ? age(performance.now() - takenAt) : "");
      card.badge.hidden = !alerting.has(id);
    }
  }

  #add(id) {
    const [question, answer, age] = ["question", "answer", "age"].map((className) => make("span", { className }));
    const badge = make("span", { className: "badge alarm", hidden: true }, "Alert");
    const choose = make("button", { className: "choose", onclick: () => this.#onSelect(id) }, question, badge, answer, age);
    const remove = make("button", { className: "remove", onclick: () => this.#onRemove(id) }, "×");
    const item = element("cards").appendChild(make("li", {}, choose, remove));
    return this.#cards.set(id, { item, choose, remove, question, answer, age, badge }).get(id);
  }
}
