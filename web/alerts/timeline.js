// The alerts view: past alerts, newest first, with their pictures. Its filters are in the page's address.

import { element, setOptions, setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { count, questionText } from "../common/words.js";
import { cameras, request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { AlertHistory } from "./history.js";
import { rowOf, sourceName } from "./row.js";

const REFRESH_MS = 2000;
const SOURCES_MS = 10e3;
const RECENT_MS = 6000; // for so long a reply stands for the present
const FILTERS = ["search", "stream", "query", "day"];

export class Timeline {
  #form = element("search");
  #filters = {};
  #history = null;
  #sources = [];
  #rows = new Map(); // by id: a row, and what it was drawn from
  #repliedAt = -Infinity;

  constructor() {
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    this.#form.addEventListener("input", ({ target }) => {
      const filters = { ...this.#filters, [target.name]: target.value, ...(target.name === "stream" && { query: "" }) };
      const text = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
      // Back undoes a choice, but not each letter of a search.
      const isTyping = target.tagName === "INPUT" && this.#filters[target.name];
      history[isTyping ? "replaceState" : "pushState"](null, "", `#alerts${text && `?${text}`}`);
      this.showFilters(text);
    });
    element("older").addEventListener("click", () => this.#loadOlder());
    element("newer").addEventListener("click", () => {
      this.#history.admitArrived();
      this.#draw();
      element("timeline").focus();
      scrollTo(0, 0);
    });
  }

  open(signal) {
    this.#history = null;
    every(REFRESH_MS, signal, () => this.#history && this.#refresh());
    every(REFRESH_MS / 2, signal, () => this.#history && this.#draw()); // "Now" must go while a request hangs
    every(SOURCES_MS, signal, () => this.#loadSources());
  }

  /** Shows the alerts that match the filters in this query string. */
  showFilters(text = "") {
    const given = new URLSearchParams(text);
    this.#filters = Object.fromEntries(FILTERS.map((name) => [name, given.get(name) ?? ""]));
    this.#drawFilters();
    const { search, stream, query, day } = this.#filters;
    const since = new Date(day ? `${day}T00:00` : NaN);
    const until = new Date(new Date(since).setDate(since.getDate() + 1));
    this.#history = new AlertHistory({ search: search.trim(), stream, query, since: since.toJSON() ?? "", until: until.toJSON() ?? "" });
    this.#refresh();
  }

  async #loadSources() {
    const replies = await Promise.all([cameras(), request("alerts/streams")]).catch(() => null);
    if (!replies) return;
    const [running, { streams: stored }] = replies;
    const isRunning = ({ id }) => running.some((stream) => stream.id === id);
    const withoutAlerts = running.filter(({ id }) => !stored.some((stream) => stream.id === id));
    this.#sources = [...stored, ...withoutAlerts].map((stream) => {
      const isRemoved = !isRunning(stream) && !stream.id.startsWith("page-");
      return { ...stream, label: sourceName(stream.id, stream.name) + (isRemoved ? " (removed)" : "") };
    });
    this.#drawFilters();
  }

  #drawFilters() {
    const [inputs, { stream, query }] = [this.#form.elements, this.#filters];
    const queries = this.#sources.find(({ id }) => id === stream)?.queries ?? [];
    const offer = (select, all, choices, chosen) => {
      const unlisted = chosen && !choices.some(([id]) => id === chosen) ? [[chosen, chosen]] : [];
      setOptions(select, [["", all], ...choices, ...unlisted].map(([id, label]) => new Option(label, id)));
    };
    offer(inputs.stream, "All cameras", this.#sources.map(({ id, label }) => [id, label]), stream);
    offer(inputs.query, "All questions", queries.map((each) => [each.id, questionText(each)]), query);
    inputs.query.hidden = queries.length < 2 && !query;
    for (const name of FILTERS) if (inputs[name].value !== this.#filters[name]) inputs[name].value = this.#filters[name];
  }

  async #refresh() {
    const isLoaded = await this.#attempt((alerts) => alerts.refresh());
    if (isLoaded === undefined) return;
    this.#repliedAt = isLoaded ? Date.now() : -Infinity;
    // New rows would push the others from under the eye or the pointer.
    const isBeingRead = scrollY > 0 || element("timeline").matches(":hover, :focus-within");
    if (!isBeingRead || !this.#history.alerts.length) this.#history.admitArrived();
    this.#draw();
  }

  async #loadOlder() {
    const place = this.#rows.size;
    await this.#attempt((alerts) => alerts.loadOlder());
    this.#draw();
    element("timeline").children[place]?.querySelector("a, button").focus({ preventScroll: true });
  }

  async #delete(alert) {
    if (!confirm(`Delete this alert and its picture? That cannot be undone.\n\n${questionText(alert)}`)) return;
    const place = [...this.#rows.keys()].indexOf(alert.id);
    const error = await this.#history.remove(alert.id).catch((failure) => failure);
    if (error) return window.alert(`The alert may not have been deleted. ${plainly(error)}`);
    this.#draw();
    (element("timeline").children[place]?.querySelector("button") ?? element("timeline")).focus({ preventScroll: true });
  }

  /** Does work on the history and shows its error. Returns whether it worked, or undefined if the filters have changed. */
  async #attempt(work) {
    const alerts = this.#history;
    const error = await work(alerts).catch((failure) => failure);
    if (alerts !== this.#history) return undefined;
    setText(element("alerts-error"), error ? plainly(error) : "");
    return !error;
  }

  /** Rows that did not change stay in place, and so keep their pictures and the focus. */
  #draw() {
    if (!this.#history) return;
    const { alerts, arrived, cursor, hasOverflowed } = this.#history;
    const isFiltered = Object.values(this.#filters).some(Boolean);
    const none = isFiltered ? "No alert matches." : "No alerts yet. Tick “Alert” on a question to get them.";
    setText(element("alerts-note"), alerts.length || cursor !== null ? "" : none);
    element("older").hidden = !cursor;
    element("newer").hidden = !arrived.length;
    setText(element("newer"), `Show ${hasOverflowed ? "new alerts" : count(arrived.length, "new alert")}`);

    const [former, isRecent] = [this.#rows, Date.now() - this.#repliedAt < RECENT_MS];
    this.#rows = new Map();
    for (const alert of alerts) {
      const [known, drawnFrom] = [former.get(alert.id), JSON.stringify([alert, !alert.end_time && isRecent])];
      const isKept = known?.drawnFrom === drawnFrom;
      this.#rows.set(alert.id, isKept ? known : { row: rowOf(alert, isRecent, () => this.#delete(alert)), drawnFrom });
    }
    const focused = [...former].find(([, { row }]) => row.contains(document.activeElement))?.[0];
    for (const [id, known] of former) if (this.#rows.get(id) !== known) known.row.remove();
    const list = element("timeline");
    [...this.#rows.values()].forEach(({ row }, at) => list.children[at] === row || list.insertBefore(row, list.children[at]));
    const row = this.#rows.get(focused)?.row;
    if (row && !row.contains(document.activeElement)) row.querySelector("a, button").focus({ preventScroll: true });
  }
}
