// Shows one question of a stream on the wall, with its answer.

import { AnswerBadges } from "../common/badges.js";
import { make, setText } from "../common/dom.js";
import { countsText, questionText, takesExamples } from "../common/words.js";
import { arming } from "../questions/arming.js";
import { plainly } from "../service/errors.js";
import { shownAnswer, Verdict } from "../teaching/verdict.js";

export class AnswerLine {
  #question = make("span", { className: "question" });
  #answer = make("span", { className: "answer" });
  #age = make("span", { className: "age" });
  #alarm = make("span", { className: "badge alarm" });
  #origin = new AnswerBadges();
  #arming = make("span");
  #verdict = new Verdict();
  #badges = make("span", { className: "badges" }, ...this.#origin.elements, this.#alarm);
  element = make("li", {}, this.#question, this.#badges, this.#answer, this.#age, this.#arming, this.#verdict.element);

  show(stream, query, answer, isLive, models) {
    const counts = query.line && stream.counts[query.id];
    this.element.className = answer && !answer.isCurrent(isLive) ? "stale" : "";
    setText(this.#question, questionText(query));
    setText(this.#alarm, isLive && stream.alerting.includes(query.id) ? "Alert" : "");
    const error = Object.hasOwn(stream.errors, query.id) && stream.errors[query.id];
    const failure = error && (isLive || error.code === "bad_query") ? plainly(error) : undefined;
    setText(this.#answer, (failure ?? answer?.text(isLive) ?? models.silenceText(query) ?? "…") + (counts ? ` · ${countsText(counts)}` : ""));
    setText(this.#age, answer?.ageText ?? "");
    arming.show(this.#arming, stream.id, query);
    this.#origin.show(answer?.result);
    const isTeachable = stream.queries.includes(query) && takesExamples(query) && models.canBeTaught(query);
    this.#verdict.show(isTeachable ? shownAnswer(stream.id, query, answer, isLive) : null);
  }
}
