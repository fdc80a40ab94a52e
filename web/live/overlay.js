// Shows the selected question's answer over the video, token by token.

import { element } from "../common/dom.js";
import { answerText } from "../common/words.js";

export class Overlay {
  #streamingFrame = null;
  #finished = "";

  wait(text) {
    this.#streamingFrame = null;
    element("earlier").textContent = this.#finished = "";
    element("answer").textContent = text;
    element("answer").classList.add("waiting");
  }

  fail() {
    if (element("answer").classList.contains("waiting")) element("answer").textContent = "No answer.";
  }

  showToken({ frame, text }) {
    if (frame !== this.#streamingFrame) {
      this.#streamingFrame = frame;
      element("earlier").textContent = this.#finished; // still readable while the next is written
      this.#setAnswer("");
    }
    element("answer").textContent += text;
  }

  showResult(result) {
    this.#streamingFrame = null;
    this.#setAnswer((this.#finished = answerText(result)));
    if (element("earlier").textContent === this.#finished) element("earlier").textContent = "";
  }

  #setAnswer(text) {
    element("answer").textContent = text;
    element("answer").classList.remove("waiting");
  }
}
