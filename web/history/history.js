// The history of the selected question's answers, for an hour, a day or a week.

import { element, setText } from "../common/dom.js";
import { request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { csvLink } from "./downloads.js";
import { drawSummary } from "./drawing.js";
import { Period } from "./period.js";

const REFRESH_MS = 10e3;
const RETRY_MS = 3000;

export class AnswerHistory {
  #span = element("history-span");
  #back = 0; // how many hours, days or weeks before the present one is shown
  #isChosen = false; // until the user chooses a period, it depends on how much history there is
  #stream;
  #query;
  #requests = 0;
  #nextLoadAt = 0;

  constructor() {
    this.#span.addEventListener("change", () => this.#move(0));
    element("history-earlier").addEventListener("click", () => this.#move(1));
    element("history-later").addEventListener("click", () => this.#move(-1));
  }

  /** Shows the history of a camera's query, or hides the panel if either is missing. Most calls make no request. */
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

  /** Goes back by `steps` hours, days or weeks. With 0 it returns to the present. */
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
    const [path, parameters] = [`streams/${this.#stream}`, { query: query.id, ...period.parameters }];
    this.#nextLoadAt = Infinity;
    setText(element("history-period"), period.title);
    element("history-later").ariaDisabled = this.#back === 0;
    element("history-csv").href = csvLink(`${path}/results`, parameters);
    element("history-hours-csv").href = csvLink(`${path}/results/summary`, parameters);
    element("history-visits-csv").href = csvLink(`${path}/visits`, { ...parameters, order: "oldest" });
    const [summary, hasVisits] = await Promise.all([
      request(`${path}/results/summary?${new URLSearchParams(parameters)}`).catch((error) => error),
      offersVisits(path, query, parameters),
    ]);
    if (number !== this.#requests) return;
    element("history-visits-csv").hidden = !hasVisits;
    element("history-hours-csv").hidden = !["yes_no", "detect", "point"].includes(query.kind); // the others have nothing to sum
    const hasFailed = summary instanceof Error;
    this.#nextLoadAt = performance.now() + (hasFailed || !summary.states.length ? RETRY_MS : REFRESH_MS);
    setText(element("history-error"), hasFailed ? plainly(summary) : "");
    if (hasFailed) return void (element("history").hidden &&= summary.isTemporary || summary.status === 404);
    const isEmpty = !summary.states.length;
    const first = summary.buckets.find(({ seconds }) => seconds.some(Boolean));
    if (!this.#isChosen && period.span === "day" && first && new Period("hour", 0).place(first.start) >= 0) {
      this.#span.value = "hour"; // less than an hour of history would hardly show in a day's chart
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

/** Returns whether a query is tracked, or has visits in the period: it may be tracked for another's `each`. */
async function offersVisits(path, query, parameters) {
  if (query.kind !== "detect") return false;
  if (query.track || query.line || query.alert?.dwell_s) return true;
  const reply = await request(`${path}/visits?${new URLSearchParams({ ...parameters, limit: 1 })}`).catch(() => null);
  return Boolean(reply?.visits.length);
}
