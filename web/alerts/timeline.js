// Past alerts, newest first, with their pictures.

import { cameras, request } from "../service/api.js";
import { element, make, setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { answerText, duration, questionText } from "../common/words.js";

const REFRESH_MS = 2000;
const PAGE = 24;

export class Timeline {
  #form = element("search");
  #shown = new Map(); // by id: an item, and what it was drawn from
  #pages = 1;
  #loads = 0;

  constructor() {
    const search = (event) => {
      event.preventDefault();
      this.#pages = 1;
      this.#load();
    };
    this.#form.addEventListener("input", search);
    this.#form.addEventListener("submit", search);
    element("older").addEventListener("click", () => {
      this.#pages++;
      this.#load();
    });
  }

  async open(signal) {
    every(REFRESH_MS, signal, () => this.#load());
    const { stream } = this.#form.elements;
    const chosen = stream.value;
    const ids = new Set([...(await cameras().catch(() => [])).map(({ id }) => id), chosen || []].flat());
    stream.replaceChildren(stream.options[0], ...[...ids].map((id) => new Option(id, id, false, id === chosen)));
  }

  #filters() {
    const { q, stream, day } = this.#form.elements;
    const since = new Date(`${day.value}T00:00`);
    const until = new Date(new Date(since).setDate(since.getDate() + 1));
    const filters = { q: q.value.trim(), stream: stream.value, since: since.toJSON(), until: until.toJSON() };
    return Object.entries(filters).filter(([, value]) => value);
  }

  async #load() {
    const [load, filters, alerts] = [++this.#loads, this.#filters(), []];
    let cursor = "";
    try {
      for (let page = 0; page < this.#pages && cursor !== null; page++) {
        const reply = await request(`alerts?${new URLSearchParams([...filters, ["limit", PAGE], ["cursor", cursor]])}`);
        alerts.push(...reply.alerts);
        cursor = reply.next;
      }
    } catch (error) {
      return setText(element("alerts-note"), error.message);
    }
    if (load !== this.#loads) return;
    const none = filters.length ? "No alert matches." : "No alerts yet. Tick “Alert” on a question to get them.";
    setText(element("alerts-note"), alerts.length ? "" : none);
    element("older").hidden = cursor === null;
    this.#show(alerts);
  }

  /** Items that did not change stay in place, and so keep their pictures and the focus. */
  #show(alerts) {
    const former = this.#shown;
    this.#shown = new Map();
    for (const alert of alerts) {
      const [known, drawnFrom] = [former.get(alert.id), JSON.stringify(alert)];
      this.#shown.set(alert.id, known?.drawnFrom === drawnFrom ? known : { item: itemOf(alert), drawnFrom });
    }
    for (const [id, known] of former) if (this.#shown.get(id) !== known) known.item.remove();
    const list = element("timeline");
    [...this.#shown.values()].forEach(({ item }, at) => list.children[at] === item || list.insertBefore(item, list.children[at]));
  }
}

function itemOf(alert) {
  const href = `v1/alerts/${alert.id}/snapshot.jpg`; // `snapshot` may name the service by another address
  const alt = alert.description ?? `The frame that set off ${questionText(alert)}`;
  const picture = alert.snapshot ? make("a", { href, target: "_blank" }, make("img", { loading: "lazy", src: href, alt })) : make("span");
  const when = new Date(alert.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const source = /^page-\d+$/.test(alert.stream) ? "a browser" : alert.stream;
  const lasted = alert.end_time && duration(Math.max(Date.parse(alert.end_time) - Date.parse(alert.time), 0));
  const text = make(
    "div",
    {},
    make("p", { className: "question" }, make("time", { dateTime: alert.time }, when), ` · ${source}`, lasted && ` · for ${lasted}`),
    make("h3", {}, questionText(alert), " ", !lasted && make("span", { className: "badge alarm" }, "Now")),
    make("p", {}, answerText(alert)),
    alert.description && make("p", { className: "description" }, alert.description),
  );
  return make("li", {}, picture, text);
}
