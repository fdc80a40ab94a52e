// Lists a source's questions, each with its newest answer, that answer's age, and whether an edit is pending.

import { AnswerBadges } from "../common/badges.js";
import { element, make, setText } from "../common/dom.js";
import { countsText, questionText } from "../common/words.js";

export class Cards {
  #cards = new Map(); // by question
  #list;

  constructor() {
    element("undo").addEventListener("click", () => {
      this.#list.undoRemoval();
      element("add-question").focus();
    });
  }

  /** Shows the questions. `alerting` has the ids of those with an open alert, and `counts` those of their lines. */
  show(list, alerting, counts, isLiveFor) {
    const questions = (this.#list = list).all.filter((question) => !question.isBlank);
    for (const [question, { item }] of this.#cards) {
      if (questions.includes(question)) continue;
      item.remove();
      this.#cards.delete(question);
    }
    const parent = element("cards");
    questions.forEach((question, place) => {
      const card = this.#cards.get(question) ?? this.#add(question);
      if (parent.children[place] !== card.item) parent.insertBefore(card.item, parent.children[place]);
      const { accepted, answer } = question;
      const [title, isLive] = [titleOf(question), isLiveFor(question)];
      setText(card.title, title);
      card.choose.ariaPressed = question === list.selected;
      card.remove.ariaLabel = `Remove: ${title}`;
      card.item.classList.toggle("stale", Boolean(answer) && !answer.isCurrent(isLive));
      card.item.classList.toggle("written", ["ask", "caption", "json"].includes(accepted?.kind) || Boolean(accepted?.each));
      const crossed = accepted?.line && counts.of(question.id) ? ` · ${countsText(counts.of(question.id))}` : "";
      setText(card.answer, (answer?.text(isLive) ?? (accepted ? "…" : "Not running")) + crossed);
      setText(card.age, answer?.ageText ?? "");
      card.alarm.hidden = !(accepted?.alert && alerting.has(question.id) && isLive);
      card.origin.show(answer?.result);
      setText(card.pending, pendingWord(question));
      card.pending.classList.toggle("refused", Boolean(question.problem));
      setText(card.note, list.refusalOf(question) ?? question.failure ?? question.warning ?? "");
    });
    element("removal").hidden = !list.removed;
    setText(element("removed"), list.removed ? `Removed: ${titleOf(list.removed.question)}` : "");
  }

  #add(question) {
    const [title, answer, age, pending] = ["question", "answer", "age", "badge pending"].map((className) => make("span", { className }));
    const alarm = make("span", { className: "badge alarm" }, "Alert");
    const origin = new AnswerBadges();
    const badges = make("span", { className: "badges" }, ...origin.elements, pending, alarm);
    const choose = make("button", { className: "choose", onclick: () => this.#list.select(question) }, title, answer, badges, age);
    const onclick = () => {
      element("add-question").focus();
      this.#list.remove(question);
    };
    const remove = make("button", { className: "remove owner-only", onclick }, "×");
    const note = make("p", { className: "warning", role: "status" });
    const item = make("li", {}, choose, remove, note);
    return this.#cards.set(question, { item, choose, remove, title, answer, age, alarm, origin, pending, note }).get(question);
  }
}

/** Returns a card's title: the running question's words, or the typed ones if it is not running yet. */
function titleOf({ accepted, fields: { kind, question } }) {
  return questionText(accepted ?? { kind, prompt: kind === "caption" ? undefined : question.trim() || "New question" });
}

function pendingWord({ isBeingRemoved, confirmed, problem, isEdited }) {
  if (isBeingRemoved) return "Removing";
  if (problem) return "Not accepted";
  return confirmed || isEdited ? "Unsaved" : "";
}
