// The history of the selected question's answers, for a day or a week.

import { element, setText } from "../common/dom.js";
import { request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { drawSummary } from "./drawing.js";
import { Period } from "./period.js";

const REFRESH_MS = 10e3;
const RETRY_MS = 3000;

export class AnswerHistory {
  #span = element("history-span");
  #daysBack = 0;
  #stream;
  #query;
  #requests = 0;
  #nextLoadAt = 0;

  constructor() {
    this.#span.addEventListener("change", () => this.#move(0));
    element("history-earlier").addEventListener("click", () => this.#move(1));
    element("history-later").addEventListener("click", () => this.#move(-1));
  }

  /** Shows a camera's query. Without either, the panel goes. It asks the service only now and then. */
  show(stream, query) {
    const isAnother = stream !== this.#stream || query?.id !== this.#query?.id;
    [this.#stream, this.#query] = [stream, query];
    if (isAnother) {
      element("history").hidden = true;
      this.#restart();
    }
    if (stream && query && performance.now() > this.#nextLoadAt) this.#load();
  }

  #move(steps) {
    this.#daysBack = Math.max(0, this.#daysBack + steps * this.#span.value);
    this.#restart();
    this.#load();
  }

  /** Drops the reply that is on its way, and hides what was drawn for another question or period. */
  #restart() {
    [this.#nextLoadAt, this.#requests] = [0, this.#requests + 1];
    element("history-drawn").classList.add("replaced");
    setText(element("history-note"), "");
  }

  async #load() {
    const [query, number, period] = [this.#query, ++this.#requests, new Period(Number(this.#span.value), this.#daysBack)];
    const [path, parameters] = [`streams/${this.#stream}/results`, new URLSearchParams({ query: query.id, ...period.parameters })];
    this.#nextLoadAt = Infinity;
    setText(element("history-period"), period.title);
    element("history-later").ariaDisabled = this.#daysBack === 0;
    element("history-csv").href = `v1/${path}?${parameters}&format=csv`;
    const summary = await request(`${path}/summary?${parameters}`).catch((error) => error);
    if (number !== this.#requests) return;
    const hasFailed = summary instanceof Error;
    this.#nextLoadAt = performance.now() + (hasFailed || !summary.states.length ? RETRY_MS : REFRESH_MS);
    setText(element("history-error"), hasFailed ? plainly(summary) : "");
    if (hasFailed) return void (element("history").hidden &&= summary.isTemporary || summary.status === 404);
    const isEmpty = !summary.states.length;
    element("history").hidden &&= isEmpty && !summary.recording;
    element("history-drawn").hidden = isEmpty;
    element("history-drawn").classList.remove("replaced");
    const upTo = period.until > Date.now() ? `Up to ${new Date().toLocaleTimeString()}.` : "";
    setText(element("history-note"), isEmpty ? "Nothing is stored for this time." : upTo);
    drawSummary(summary, query, period);
  }
}
