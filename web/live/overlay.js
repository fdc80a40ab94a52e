// Shows the selected question's answer over the video, token by token.

import { element, setText } from "../common/dom.js";
import { untaughtText } from "../common/words.js";

const WRITTEN = ["ask", "caption", "json"]; // the kinds whose tokens are worth reading

export class Overlay {
  #box = element("overlay");
  #asked; // the question and wording that the box has grown for

  constructor() {
    addEventListener("resize", () => (this.#box.style.minHeight = ""));
  }

  /** `waitText` is shown while there is no answer. */
  show(question, isLive, waitText, models) {
    const { accepted, answer, earlierAnswer } = question;
    const isWritten = WRITTEN.includes(accepted?.kind) && !accepted.each;
    const partial = isWritten && isLive ? question.partial : null;
    const isStale = !partial && Boolean(answer) && !answer.isCurrent(isLive);
    const text = partial?.text ?? (answer ? answer.text(isLive) : waitText);
    // The last whole answer stays readable while the next is written.
    const earlier = isWritten && !isStale && (partial ? answer : earlierAnswer);
    setText(element("earlier"), earlier && earlier.words !== text && !earlier.isSkipped ? earlier.words : "");
    setText(element("answer"), text);
    setText(element("answer-age"), !partial && answer && (isStale || !answer.isRecent) ? answer.ageText : "");
    setText(element("answer-origin"), answer && !answer.isSkipped ? originText(answer.result, models) : "");
    element("answer").classList.toggle("waiting", !partial && !answer);
    element("answer").classList.toggle("stale", isStale);
    this.#keepHeight(question.id + question.wording);
  }

  /** Keeps the box from shrinking. On a phone it is above the form, which would otherwise jump with each answer. */
  #keepHeight(asked) {
    const isBelowVideo = getComputedStyle(this.#box).position === "static";
    this.#box.style.minHeight = isBelowVideo && asked === this.#asked ? `${this.#box.offsetHeight}px` : "";
    this.#asked = asked;
  }
}

/** Says which model answered, if the service has several, and whether examples changed the answer. */
function originText(result, models) {
  const { model, taught, unfamiliar } = result;
  const hasChoice = models.talking.length > 1 || models.remote.length > 0;
  const alone = untaughtText(result);
  return [
    unfamiliar && "Unfamiliar: this picture is unlike all examples",
    taught && (alone ? `Taught; the model alone says ${alone}` : "Taught"),
    hasChoice && model && `Answered by ${models.label(model)}`,
  ].filter(Boolean).join(" · ");
}
