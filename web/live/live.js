// The live view: one source, its questions and their answers.

import { Cards } from "./cards.js";
import { Chart } from "./chart.js";
import { followCrop } from "./crop.js";
import { element } from "../common/dom.js";
import { Editor } from "./editor.js";
import { followStream, sendOwnVideo } from "./feeds.js";
import { showLatency } from "./latency.js";
import { marksOf } from "../common/marks.js";
import { Overlay } from "./overlay.js";
import { Stage } from "./stage.js";
import { every } from "../common/waiting.js";
import { idFrom } from "../common/words.js";

const REFRESH_MS = 200;
const PASSING = ["bad_frame", "engine_failed", "sender_busy"]; // errors that the next answer disproves
const WRITTEN = ["ask", "caption", "json"]; // the kinds whose tokens are worth reading

export class Live {
  #stage = new Stage();
  #overlay = new Overlay();
  #chart = new Chart();
  #editor = new Editor((isSubmitted) => this.#edited(isSubmitted));
  #cards = new Cards((id) => this.#select(id), (id) => this.#remove(id));
  #showCrop = followCrop(this.#stage, (crop) => (this.#editor.crop = crop));
  #queries = [];
  #selected = null; // an id; null for a question that is not there yet
  #answers = new Map();
  #alerting = new Set();
  #isOwn = true;
  #isPassing = false; // the error that is shown
  #health;
  #save;

  constructor(health) {
    this.#health = health;
    element("add-question").addEventListener("click", () => {
      this.#select(null);
      this.#editor.focus();
    });
  }

  open(source, signal) {
    this.#isOwn = !source.stream;
    this.#stage.use(element(this.#isOwn ? "camera" : "preview"));
    element("transport").textContent = "";
    element("overlay").hidden = true;
    this.#chart.clear();
    this.load([], []);
    this.#save = this.#isOwn ? sendOwnVideo(source, this, this.#health, signal) : followStream(source.stream, this, signal);
    every(REFRESH_MS, signal, () => this.#refresh());
  }

  load(queries, alerting, keepsEditing = false) {
    this.#queries = queries;
    this.#alerting = new Set(alerting);
    this.#answers.clear();
    if (keepsEditing) this.#showSelected();
    else this.#select(queries[0]?.id ?? null);
  }

  onEvent(event, ageMs) {
    const query = this.#queries.find(({ id }) => id === event.query);
    const isSelected = query && query.id === this.#selected;
    if (event.type === "status") element("overlay").hidden = element("marks").hidden = event.state !== "live";
    else if (event.type === "alert") this.#alerting[event.state === "started" ? "add" : "delete"](event.query);
    else if (event.type === "error") this.#showError(event.message, PASSING.includes(event.code));
    else if (event.type === "token" && isSelected && WRITTEN.includes(query.kind)) this.#overlay.showToken(event);
    else if (event.type === "result" && query?.kind === event.kind && query.prompt === (event.prompt ?? undefined)) {
      const takenAt = performance.now() - (ageMs || event.latency_ms.total);
      this.#answers.set(query.id, { result: event, ageMs, takenAt });
      if (event.kind === "yes_no") this.#chart.add(event, takenAt);
      if (this.#isPassing) this.#showError("");
      if (isSelected) this.#showAnswer();
      this.#drawMarks();
    }
  }

  get #query() {
    return this.#queries.find(({ id }) => id === this.#selected);
  }

  #select(id) {
    this.#selected = id;
    this.#editor.show(this.#query ?? { kind: "yes_no" });
    this.#showCrop(this.#editor.crop, { isAnother: true });
    element("unsaved").hidden = true;
    this.#showError("");
    this.#showSelected();
  }

  /** This tab's own questions follow the typing. A camera's are stored, and others rely on them. */
  async #edited(isSubmitted) {
    this.#showCrop(this.#editor.crop);
    element("unsaved").hidden = this.#isOwn;
    if (!(isSubmitted || this.#isOwn) || !this.#editor.isValid) return;
    try {
      const query = this.#editor.read();
      const taken = this.#queries.map(({ id }) => id);
      query.id = this.#selected ?? idFrom(this.#isOwn ? "q" : (query.prompt ?? query.kind), taken);
      const queries = this.#query ? this.#queries.with(taken.indexOf(query.id), query) : [...this.#queries, query];
      await this.#change(queries, query.id);
    } catch (error) {
      this.#showError(error.message);
    }
  }

  async #remove(id) {
    const queries = this.#queries.filter((query) => query.id !== id);
    try {
      await this.#change(queries, this.#selected);
      if (id === this.#selected) this.#select(queries[0]?.id ?? null);
      element("add-question").focus();
    } catch (error) {
      this.#showError(error.message);
    }
  }

  async #change(queries, selected) {
    const save = this.#save;
    await save(queries);
    if (save !== this.#save) return;
    const written = queries.map((query) => JSON.stringify(query));
    for (const former of this.#queries) if (!written.includes(JSON.stringify(former))) this.#answers.delete(former.id);
    [this.#queries, this.#selected] = [queries, selected];
    element("unsaved").hidden = true;
    this.#showError("");
    this.#showSelected();
  }

  #showError(message, isPassing = false) {
    element("error").textContent = message;
    this.#isPassing = isPassing;
    if (message) this.#overlay.fail();
  }

  #showSelected() {
    this.#cards.show(this.#queries, this.#selected);
    element("editor-title").textContent = this.#query ? "Edit" : "New question";
    this.#overlay.wait(this.#query ? "Looking…" : "Type a question.");
    this.#showAnswer();
    this.#drawMarks();
  }

  #showAnswer() {
    const { result, ageMs } = this.#answers.get(this.#selected) ?? {};
    if (result) this.#overlay.showResult(result);
    showLatency(result, ageMs, this.#health.ready?.target_ms);
  }

  #drawMarks() {
    const results = [...this.#answers.values()].map(({ result }) => result);
    element("marks").replaceChildren(...marksOf(results, (mark, found) => this.#stage.place(mark, found)));
  }

  #refresh() {
    this.#cards.refresh(this.#answers, this.#alerting);
    this.#chart.draw(this.#query, this.#editor.threshold);
  }
}
