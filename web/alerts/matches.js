// The alerts and remembered moments whose pictures show what is typed in the search box, the best first.

import { element, keptParts, make, quietButton, setChildren, setText } from "../common/dom.js";
import { sleep } from "../common/waiting.js";
import { count, timeText } from "../common/words.js";
import { request } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { sourceName } from "./row.js";

const TYPING_MS = 350;
const PROGRESS_MS = 700;
const INDEXING_MS = 3000; // between searches, while some pictures are not indexed
const SEARCH_MS = 60e3;
const DEFAULT_MODEL = "google/siglip2-base-patch16-224";

export class Matches {
  /** The matches that are shown. */
  listed = [];
  #filters = null; // of the present search
  #run = new AbortController();
  #cards = new Map();
  #onFound;

  /** `onFound()` is called when a search has given its matches. */
  constructor(onFound) {
    this.#onFound = onFound;
    element("meaning-start").addEventListener("click", () => {
      element("meaning").focus({ preventScroll: true }); // the button goes
      this.start({ mayDownload: true });
    });
  }

  /** Follows the timeline's filters. Typing alone never loads the model. */
  show({ search = "", stream, since, until, query, rejected } = {}) {
    const isWanted = /[\p{L}\p{N}\p{So}]/u.test(search) && !/^[\da-f]{32}$/.test(search) && !query && !rejected;
    this.#filters = isWanted ? { text: search, stream, since, until } : null;
    element("meaning").hidden = element("words-title").hidden = !isWanted;
    this.#draw([]);
    this.#begin({ delayMs: TYPING_MS });
  }

  /** Searches now, and loads the model if need be. */
  start({ mayDownload = false } = {}) {
    this.#begin({ mayLoad: true, mayDownload });
  }

  async #begin({ delayMs = 0, mayLoad, mayDownload }) {
    this.#run.abort();
    const { signal } = (this.#run = new AbortController());
    const say = (text, button) => signal.aborted || this.#say(text, button);
    say("Looking…");
    await sleep(delayMs);
    if (signal.aborted || !this.#filters) return;
    try {
      const model = await request("search/model");
      if (model.state === "idle" && model.needs_download && !mayDownload) return say(downloadText(model), "Download it");
      if (model.state === "idle" && !mayLoad) return say("Pictures can be found by what they show. The first time, a model takes a moment to load.", "Look in the pictures");
      if (model.state !== "ready") await this.#load(signal, say);
      while (!signal.aborted && (await this.#search(signal, say))) await sleep(INDEXING_MS);
    } catch (error) {
      say(`The pictures were not searched. ${plainly(error)}`, "Try again");
    }
  }

  /** Starts the model with a search, and shows how far it is. The model goes on loading when that request has run out of time. */
  async #load(signal, say) {
    let refusal;
    this.#request(1).catch((error) => (refusal = error.status && error));
    while (!signal.aborted) {
      await sleep(PROGRESS_MS);
      const { state, error, done_bytes, total_bytes } = await request("search/model");
      if (state === "ready") return;
      if (state === "failed" || refusal) throw refusal || new Error(error);
      const megabytes = (bytes) => Math.round(bytes / 1e6).toLocaleString("en");
      say(total_bytes ? `Downloading the search model: ${megabytes(done_bytes)} of ${megabytes(total_bytes)} MB` : "Loading the search model…");
    }
  }

  /** Shows the matches, and returns whether more may come. */
  async #search(signal, say) {
    const { matches, unindexed } = await this.#request("", SEARCH_MS);
    if (signal.aborted) return false;
    this.#draw(matches);
    this.#onFound();
    const waiting = unindexed ? `${count(unindexed, "picture is", "pictures are")} still to be indexed.` : "";
    say(matches.length || waiting ? waiting : "No picture shows that.");
    return unindexed > 0;
  }

  #request(limit, deadlineMs) {
    return request(`search?${new URLSearchParams({ ...this.#filters, limit })}`, "GET", undefined, {}, deadlineMs);
  }

  #say(text, button = "") {
    setText(element("meaning-note"), text);
    setText(element("meaning-start"), button);
    element("meaning-start").hidden = !button;
  }

  #draw(matches) {
    this.listed = matches;
    this.#cards = keptParts(this.#cards, matches, ({ picture }) => picture, (match) => this.#card(match));
    setChildren(element("matches"), [...this.#cards.values()]);
  }

  #card(match) {
    const ariaLabel = `Delete the moment of ${timeText(match.time)}`;
    const remove = match.moment && quietButton("Delete", () => this.#delete(match), { ariaLabel });
    remove?.classList.add("owner-only");
    return make("li", {}, ...matchParts(match, remove));
  }

  async #delete(match) {
    if (!confirm("Delete this moment? That cannot be undone.")) return;
    const error = await request(`moments/${match.moment}`, "DELETE").then(() => null, (failure) => failure);
    if (error && error.status !== 404) return window.alert(`The moment may not have been deleted. ${plainly(error)}`);
    element("meaning").focus({ preventScroll: true });
    this.refresh();
  }

  /** Searches again, after something was deleted. */
  refresh() {
    this.#begin({});
  }
}

/** Returns a match's picture and its caption. */
export function matchParts({ stream, stream_name, time, picture, alert }, button) {
  const href = picture.slice(picture.search(/\bv1\/(alerts|moments)\//)); // the link may name the service by another address
  const [name, when] = [sourceName(stream, stream_name), timeText(time)];
  const caption = make("p", { className: "question" }, make("time", { dateTime: time }, when), " · ", make("span", { className: "source", title: name }, name));
  return [
    make("span", { className: "snapshot" }, make("a", { href, target: "_blank" }, make("img", { loading: "lazy", src: href, alt: `${name}, ${when}` }))),
    make("div", { className: "about" }, caption, make("div", { className: "row" }, alert && make("a", { href: `#alerts?search=${alert}` }, "Its alert"), button)),
  ];
}

function downloadText({ model }) {
  const size = model === DEFAULT_MODEL ? "a download of 1.5 GB" : "a large download";
  return `Finding pictures by what they show takes the model ${model}, which is ${size}. It runs on the service's machine, and no picture leaves that.`;
}
