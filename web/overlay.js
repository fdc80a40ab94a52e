// Answers over the picture. What users and models say is only ever set as text.

import { drawMarks } from "./marks.js";

const element = (id) => document.getElementById(id);
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(2)} s`);

export class Overlay {
  #picture;
  #query = null;
  #streamingFrame = null;
  #finished = "";

  constructor(picture) {
    this.#picture = picture;
  }

  /** From now on, shows this query alone. */
  follow(query) {
    this.#query = query;
    this.#streamingFrame = null;
    this.#finished = "";
    for (const id of ["earlier", "latency", "error", "marks"]) element(id).textContent = "";
    element("answer").textContent = query ? "Looking…" : "Type a question below.";
    element("answer").classList.add("waiting");
  }

  show(event, ageMs) {
    if (event.query && event.query !== this.#query?.id) return;
    if (event.type === "status") element("overlay").hidden = element("marks").hidden = event.state !== "live";
    else if (event.type === "token" && this.#query.kind !== "yes_no") this.#showToken(event);
    else if (event.type === "result") this.#showResult(event, ageMs);
    else if (event.type === "error") this.#showError(event);
  }

  #showError({ message }) {
    element("error").textContent = message;
    if (element("answer").classList.contains("waiting")) element("answer").textContent = "No answer.";
  }

  #showToken({ frame, text }) {
    if (frame !== this.#streamingFrame) {
      this.#streamingFrame = frame;
      element("earlier").textContent = this.#finished; // still readable while the next is written
      this.#setAnswer("");
    }
    element("answer").textContent += text;
  }

  #showResult({ kind, value, probability, finish, latency_ms }, ageMs) {
    this.#streamingFrame = null;
    if (kind === "yes_no") {
      this.#finished = `${value ? "Yes" : "No"} (${Math.round(100 * (value ? probability : 1 - probability))}%)`;
    } else if (kind === "detect" || kind === "point") {
      drawMarks(this.#picture, value);
      this.#finished = `Found: ${value.length || "none"}`;
    } else {
      this.#finished = finish === "length" ? `${value}…` : value;
    }
    this.#setAnswer(this.#finished);
    if (element("earlier").textContent === this.#finished) element("earlier").textContent = "";
    const parts = ["queue", "preprocess", "prefill", "decode"].map((part) => `${part} ${duration(latency_ms[part])}`);
    const total = ageMs ? `${duration(ageMs)} from camera to answer` : `${duration(latency_ms.total)} in the service`;
    element("latency").textContent = [total, ...parts].join(" · ");
    element("error").textContent = "";
  }

  #setAnswer(text) {
    element("answer").textContent = text;
    element("answer").classList.remove("waiting");
  }
}
