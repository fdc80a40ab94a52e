// The history of the selected question's answers, for an hour, a day or a week.

import { element, setText } from "../common/dom.js";
import { request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { drawSummary } from "./drawing.js";
import { Period } from "./period.js";

const REFRESH_MS = 10e3;
const RETRY_MS = 3000;
const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export class AnswerHistory {
  #span = element("history-span");
  #back = 0; // spans before the present one
  #isChosen = false; // until the user chooses a period, the history's length does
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
    const isAnother = stream !== this.#stream || query?.id !== this.#query?.id || query?.prompt !== this.#query?.prompt;
    [this.#stream, this.#query] = [stream, query];
    if (isAnother) {
      element("history").hidden = true;
      if (!this.#isChosen) this.#span.value = "day";
      this.#restart();
    }
    if (stream && query && performance.now() > this.#nextLoadAt) this.#load();
  }

  /** Goes back by `steps` spans. With 0 it goes to the present one. */
  #move(steps) {
    [this.#back, this.#isChosen] = [steps && Math.max(0, this.#back + steps), true];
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
    const [query, number, period] = [this.#query, ++this.#requests, new Period(this.#span.value, this.#back)];
    const [path, parameters] = [`streams/${this.#stream}/results`, new URLSearchParams({ query: query.id, ...period.parameters })];
    this.#nextLoadAt = Infinity;
    setText(element("history-period"), period.title);
    element("history-later").ariaDisabled = this.#back === 0;
    element("history-csv").href = `v1/${path}?${parameters}&${new URLSearchParams({ format: "csv", timezone: TIME_ZONE })}`;
    const summary = await request(`${path}/summary?${parameters}`).catch((error) => error);
    if (number !== this.#requests) return;
    const hasFailed = summary instanceof Error;
    this.#nextLoadAt = performance.now() + (hasFailed || !summary.states.length ? RETRY_MS : REFRESH_MS);
    setText(element("history-error"), hasFailed ? plainly(summary) : "");
    if (hasFailed) return void (element("history").hidden &&= summary.isTemporary || summary.status === 404);
    const isEmpty = !summary.states.length;
    const first = summary.buckets.find(({ seconds }) => seconds.some(Boolean));
    if (!this.#isChosen && period.span === "day" && first && new Period("hour", 0).place(first.start) >= 0) {
      this.#span.value = "hour"; // in a day's chart it would be a sliver
      return this.#load();
    }
    element("history").hidden &&= isEmpty && !summary.recording;
    element("history-drawn").hidden = isEmpty;
    element("history-drawn").classList.remove("replaced");
    const upTo = period.until > Date.now() ? `Up to ${new Date().toLocaleTimeString()}.` : "";
    setText(element("history-note"), isEmpty ? "Nothing is stored for this time." : upTo);
    drawSummary(summary, query, period);
  }
}
