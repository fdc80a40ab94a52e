// Asks a new yes/no question about the pictures that a search or the timeline lists, and lists the answers as they come.

import { element, make, setOptions, setText } from "../common/dom.js";
import { answerText, count } from "../common/words.js";
import { requestLines } from "../service/api.js";
import { plainly, showFailure } from "../service/errors.js";
import { matchParts } from "./matches.js";
import { Row } from "./row.js";

export class Past {
  #form = element("ask-past");
  #run = null; // the AbortController of the question whose answers are shown

  /** `filters()` returns the filters of what is listed. */
  constructor(filters) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      const prompt = this.#form.elements.prompt.value.trim();
      if (prompt) this.#ask(prompt, { ...filters(), model: this.#form.elements.model.value });
    });
    element("past-open").addEventListener("click", () => this.#showForm(this.#form.hidden));
    element("past-stop").addEventListener("click", () => this.#run.abort());
    element("past-close").addEventListener("click", () => {
      this.close();
      element("timeline").focus({ preventScroll: true });
    });
  }

  /** Offers to ask, if anything is listed. */
  offer(isListed) {
    element("past-open").hidden = !isListed && this.#form.hidden;
  }

  #showForm(isShown) {
    [this.#form.hidden, element("past-open").ariaExpanded] = [!isShown, String(isShown)];
    if (isShown) this.#form.elements.prompt.focus();
  }

  /** Offers the models that can be asked, if there is a choice. */
  offerModels(models) {
    const select = this.#form.elements.model;
    const chosen = select.value;
    setOptions(select, models.talking.map((name) => new Option(models.label(name), name)));
    select.value = models.talking.includes(chosen) ? chosen : "default";
    select.hidden = select.length < 2;
  }

  /** Stops asking, and shows the timeline again. */
  close() {
    this.#begin(null);
    this.#showForm(false);
  }

  #begin(run) {
    this.#run?.abort();
    this.#run = run;
    [element("past").hidden, element("listed").hidden] = [!run, Boolean(run)];
    element("past-answers").replaceChildren();
    setText(element("past-error"), "");
  }

  async #ask(prompt, options) {
    const run = new AbortController();
    const tally = { total: undefined, done: 0, yes: 0, failed: 0 };
    this.#begin(run);
    setText(element("past-title"), prompt);
    this.#showProgress(tally);
    const error = await this.#read(prompt, options, run.signal, tally).catch((failure) => failure);
    if (run !== this.#run) return;
    if (error && !run.signal.aborted) showFailure(element("past-error"), error, tally.done ? "The rest were not asked." : "Nothing was asked.");
    if (element("past-stop") === document.activeElement) element("past-close").focus();
    this.#showProgress(tally, run.signal.aborted ? "Stopped" : !error ? "Done" : error.status === 400 ? "Refused" : "Cut off");
  }

  async #read(prompt, options, signal, tally) {
    const given = Object.entries(options).filter(([, value]) => value);
    const { headers, lines } = await requestLines("alerts/ask", { ...Object.fromEntries(given), prompt }, signal);
    tally.total = Number(headers.get("X-Total-Count"));
    this.#showProgress(tally);
    for await (const line of lines) {
      if (signal.aborted) return;
      if (!line.stream) throw errorOf(line);
      tally.done++;
      tally.yes += line.answer === true;
      tally.failed += typeof line.answer !== "boolean";
      element("past-answers").append(rowOf(line, prompt));
      this.#showProgress(tally);
    }
  }

  /** `outcome` says how the run ended. It is left out while the run goes on. */
  #showProgress({ total, done, yes, failed }, outcome) {
    const bar = element("past-progress");
    element("past-stop").hidden = bar.hidden = Boolean(outcome);
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
    const counted = total === undefined ? "" : `Asked about ${done.toLocaleString("en")} of ${count(total, "picture")}: ${yes} yes${failed ? `, ${failed} without an answer` : ""}.`;
    setText(element("past-count"), total === 0 ? "No stored picture matches the filters." : counted);
    setText(element("past-outcome"), outcome ? `${outcome}.` : ""); // a screen reader announces only this element
  }
}

const errorOf = ({ error }) => new Error(error?.message ?? error ?? "The service sent something else than an answer.");

/** A line is an alert, or one of a search's matches. */
function rowOf(line, prompt) {
  const row = line.id ? alertRow(line) : make("li", {}, ...matchParts(line));
  const isAnswered = typeof line.answer === "boolean";
  const words = isAnswered ? answerText({ kind: "yes_no", value: line.answer, probability: line.probability }) : "No answer";
  const why = line.error ? `: ${plainly(errorOf(line))}` : "";
  row.prepend(make("p", { className: "new-answer" }, `${prompt} `, make("span", { className: "answer" }, words + why)));
  row.classList.toggle("no", line.answer === false);
  return row;
}

function alertRow(alert) {
  const row = new Row();
  row.show({ ...alert, probability: alert.alert_probability }, {}); // the line's own `probability` is that of the new question
  return row.element;
}
