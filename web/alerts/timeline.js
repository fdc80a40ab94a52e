// The alerts view: past alerts, newest first, with their images, under the pictures that match a search. Its filters are in the page's address.

import { element, keptParts, setChildren, setOptions, setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { count, questionText, takesExamples } from "../common/words.js";
import { storedOwnQueries } from "../questions/own.js";
import { isOwnStream } from "../sending/identity.js";
import { cameras, request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { AlertHistory } from "./history.js";
import { Matches } from "./matches.js";
import { offerNotifyTest } from "./notify.js";
import { Past } from "./past.js";
import { Row, sourceName } from "./row.js";

const REFRESH_MS = 2000;
const SOURCES_MS = 10e3;
const RECENT_MS = 6000; // how long a reply counts as current
const FILTERS = ["search", "stream", "query", "day", "rejected"];

export class Timeline {
  #form = element("search");
  #filters = {};
  #history = null;
  #sources = [];
  #queries = new Map(); // of the running streams, by id
  #remembering = []; // the ids of the streams with `remember`
  #ownQueries = [];
  #rows = new Map(); // by id
  #matches = new Matches(() => this.#draw());
  #past = new Past(() => ({ ...this.#history.filters, text: this.#matches.listed.length ? this.#history.filters.search : "" }));
  #health;
  #repliedAt = -Infinity;

  constructor(health) {
    this.#health = health;
    offerNotifyTest();
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    this.#form.addEventListener("input", ({ target }) => {
      const filters = { ...this.#filters, [target.name]: target.value, ...(target.name === "stream" && { query: "" }) };
      const text = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
      // Each filter gets an entry in the browser's history, but each letter of a search does not.
      const isTyping = target.tagName === "INPUT" && this.#filters[target.name];
      history[isTyping ? "replaceState" : "pushState"](null, "", `#alerts${text && `?${text}`}`);
      this.showFilters(text);
    });
    this.#form.elements.search.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && this.#matches.start());
    element("older").addEventListener("click", () => this.#loadOlder());
    element("newer").addEventListener("click", () => {
      this.#history.admitArrived();
      this.#draw();
      element("timeline").focus();
      scrollTo(0, 0);
    });
  }

  open(signal) {
    [this.#history, this.#ownQueries] = [null, storedOwnQueries()];
    signal.addEventListener("abort", () => {
      this.#past.close();
      this.#matches.show();
      for (const video of element("timeline").querySelectorAll("video")) video.pause();
    });
    every(REFRESH_MS, signal, () => this.#history && this.#refresh());
    every(REFRESH_MS / 2, signal, () => this.#history && this.#draw()); // removes a stale "Now" even while a request hangs
    every(SOURCES_MS, signal, () => this.#loadSources());
  }

  /** Shows the alerts that match the filters in this query string. */
  showFilters(text = "") {
    const given = new URLSearchParams(text);
    this.#filters = Object.fromEntries(FILTERS.map((name) => [name, given.get(name) ?? ""]));
    this.#drawFilters();
    const { search, stream, query, day, rejected } = this.#filters;
    const since = new Date(day ? `${day}T00:00` : NaN);
    const until = new Date(new Date(since).setDate(since.getDate() + 1));
    this.#history = new AlertHistory({ search: search.trim(), stream, query, rejected: rejected === "true" || "", since: since.toJSON() ?? "", until: until.toJSON() ?? "" });
    element("alerts-csv").href = this.#history.csvLink;
    this.#past.close();
    this.#matches.show(this.#history.filters);
    this.#refresh();
  }

  async #loadSources() {
    const replies = await Promise.all([cameras(), request("alerts/streams")]).catch(() => null);
    if (!replies) return;
    const [running, { streams: stored }] = replies;
    this.#queries = new Map(running.map(({ id, queries }) => [id, queries]));
    this.#remembering = running.filter(({ remember }) => remember).map(({ id }) => id);
    const withoutAlerts = running.filter(({ id }) => !stored.some((stream) => stream.id === id));
    this.#sources = [...stored, ...withoutAlerts].map((stream) => {
      const isRemoved = !this.#queries.has(stream.id) && !stream.id.startsWith("page-");
      return { ...stream, label: sourceName(stream.id, stream.name) + (isRemoved ? " (removed)" : "") };
    });
    this.#drawFilters();
    this.#draw();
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
    // New rows wait while the user is reading, since they would move the others.
    const isBeingRead = scrollY > 0 || element("timeline").matches(":hover, :focus-within, :has(video)");
    if (!isBeingRead || !this.#history.alerts.length) this.#history.admitArrived();
    this.#draw();
  }

  async #loadOlder() {
    const place = this.#rows.size;
    await this.#attempt((alerts) => alerts.loadOlder());
    this.#draw();
    element("timeline").children[place]?.querySelector("a, button:not([hidden])").focus({ preventScroll: true });
  }

  async #delete(alert) {
    const moments = this.#remembering.includes(alert.stream) ? " The moments remembered around it go too." : "";
    if (!confirm(`Delete this alert and its picture${alert.clip ? " and clip" : ""}?${moments} That cannot be undone.\n\n${questionText(alert)}`)) return;
    const place = [...this.#rows.keys()].indexOf(alert.id);
    const error = await this.#history.remove(alert.id).catch((failure) => failure);
    if (error) return window.alert(`The alert may not have been deleted. ${plainly(error)}`);
    this.#matches.refresh();
    this.#draw();
    ([...this.#rows.values()][place]?.deleteButton ?? element("timeline")).focus({ preventScroll: true });
  }

  /** Runs `work` on the list of alerts, and shows any error. Returns whether it worked, or undefined if the filters changed meanwhile. */
  async #attempt(work) {
    const alerts = this.#history;
    const error = await work(alerts).catch((failure) => failure);
    if (alerts !== this.#history) return undefined;
    setText(element("alerts-error"), error ? plainly(error) : "");
    return !error;
  }

  #draw() {
    if (!this.#history) return;
    const { alerts, arrived, cursor, hasOverflowed } = this.#history;
    this.#past.offerModels(this.#health.models);
    this.#past.offer(alerts.length + this.#matches.listed.length > 0);
    const isFiltered = Object.values(this.#filters).some(Boolean);
    const none = isFiltered ? "No alert matches." : "No alerts yet. Tick “Alert” on a question to get them.";
    setText(element("alerts-note"), alerts.length || cursor !== null ? "" : none);
    element("older").hidden = !cursor;
    element("newer").hidden = !arrived.length;
    setText(element("newer"), `Show ${hasOverflowed ? "new alerts" : count(arrived.length, "new alert")}`);

    const isRecent = Date.now() - this.#repliedAt < RECENT_MS;
    this.#rows = keptParts(this.#rows, alerts, ({ id }) => id, (alert) => new Row(() => this.#delete(alert)));
    for (const alert of alerts) this.#rows.get(alert.id).show(alert, { isRecent, teachable: this.#teachableQuery(alert) });
    setChildren(element("timeline"), [...this.#rows.values()].map((row) => row.element));
  }

  /** Returns the query that set an alert off, if it still asks the same and can be taught. */
  #teachableQuery({ stream, query: id, kind, prompt }) {
    const query = (this.#queries.get(stream) ?? (isOwnStream(stream) ? this.#ownQueries : [])).find((each) => each.id === id);
    const isSame = query?.kind === kind && query.prompt === prompt;
    return isSame && takesExamples(query) && this.#health.models.canBeTaught(query) ? query : undefined;
  }
}
