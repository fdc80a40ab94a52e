// A source's questions. The list stores them in the browser, and sends each confirmed edit until the service has it.

import { count, idFrom } from "../common/words.js";
import { request, withFreshStream } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { Examples } from "../teaching/examples.js";
import { arming } from "./arming.js";
import { fieldOf } from "./fields.js";
import { Question } from "./question.js";
import { StoredQuestions } from "./storage.js";

/** The base of `OwnQuestions` and `CameraQuestions`, which decide when an edit is sent, and whether the page or the service wins a conflict. */
export class QuestionList {
  all;
  selected;
  streamId = null;
  /** The question that was removed last, while that can be undone. */
  removed = null;
  /** Why the last attempt to reach the stream failed, or null. */
  failure = null;
  /** Whether the service reads the stream from an address, a file or a device. */
  hasSource = false;
  onChange = () => {};
  #stored;
  #refusal = null; // the last removal that the service refused, as `{question, message, queries}`
  #turn = Promise.resolve(); // requests run one at a time, so that an old reply never replaces a newer one

  constructor(storageName, firstQueries = []) {
    this.#stored = new StoredQuestions(storageName);
    const { questions = firstQueries.map(Question.of), selected } = this.#stored.load() ?? {};
    this.all = questions;
    this.selected = selected ?? this.all[0] ?? this.#addBlank();
  }

  get acceptedQueries() {
    return this.all.filter((question) => question.accepted && !question.isBeingRemoved).map(({ accepted }) => accepted);
  }

  find(id) {
    return this.all.find((question) => question.id === id);
  }

  /** Returns why a question could not be removed. That is forgotten when the queries change or another is selected. */
  refusalOf(question) {
    const refusal = this.#refusal;
    return refusal?.question === question && refusal.queries === JSON.stringify(this.acceptedQueries) ? refusal.message : undefined;
  }

  /** Selects a question. Without an argument, it starts a new one. */
  select(question) {
    this.#refusal = null;
    this.selected = question ?? this.#addBlank();
    this.changed();
  }

  /** Changes the selected question's fields. `how` is "typed", "slid", "reworded", "chosen" or "starter". */
  edit(changes, how) {
    const question = this.selected;
    question.fields = { ...question.fields, ...changes };
    question.problem = null;
    question.isAnother ||= how === "starter";
    this.changed();
  }

  save(question = this.selected) {
    question.confirm();
    this.changed();
    if (question.confirmed) this.sync();
  }

  discard() {
    this.selected.discard();
    this.changed();
  }

  remove(question) {
    question.isBeingRemoved = true;
    if (question.id === null) this.#drop(question);
    else this.sync();
    this.changed();
  }

  undoRemoval() {
    const { question, place, query } = this.removed;
    this.removed = null;
    if (this.find(question.id)) question.id = null;
    this.all.splice(place, 0, question);
    question.confirmed = query && { ...query, id: undefined };
    this.select(question);
    this.sync();
  }

  /** Sends the pending edits. Resolves to the stream's description, or to the error if a request fails. */
  sync() {
    return (this.#turn = this.#turn.then(async () => {
      try {
        for (const question of this.all.filter((each) => each.confirmed || each.isBeingRemoved)) await this.#send(question);
        const stream = await request(`streams/${this.streamId}`);
        this.follow(stream);
        await this.repair(stream);
        this.failure = null;
        return stream;
      } catch (error) {
        this.failure = error;
        return error;
      } finally {
        this.changed();
      }
    }));
  }

  /** Changes the list to agree with the stream. */
  follow(stream) {}

  /** Changes the stream to agree with the list. */
  async repair(stream) {}

  /** Writes or removes one query. Returns false if the service refuses, and then marks the question. */
  async write(question, method, query, headers) {
    try {
      const stream = await request(`streams/${this.streamId}/queries/${question.id}`, method, query, headers);
      if (stream) question.accept(stream.queries.find(({ id }) => id === question.id));
      if (stream) question.respell(query);
      if (query?.alert?.during || query?.alert?.modes) arming.refresh();
      return true;
    } catch (error) {
      if (error.isTemporary || [404, 412].includes(error.status)) throw error;
      const message = plainly(error, (id) => this.find(id)?.accepted);
      if (method === "DELETE") {
        question.isBeingRemoved = false;
        this.#refusal = { question, message: `Not removed. ${message}`, queries: JSON.stringify(this.acceptedQueries) };
      } else question.problem = { field: fieldOf(error), message };
      return false;
    }
  }

  /** Drops blank questions except the selected one, stores the list, and calls `onChange`. */
  changed() {
    const isKept = (question) => !question.isBlank || question.confirmed || question === this.selected;
    this.all = this.all.filter(isKept);
    if (!this.all.includes(this.selected)) this.selected = this.all[0] ?? this.#addBlank();
    this.#stored.store(this.all, this.selected);
    this.onChange();
  }

  #send(question) {
    return withFreshStream(this.streamId, async (stream, ifUnchanged) => {
      this.follow(stream);
      const query = question.confirmed;
      if (question.isBeingRemoved) {
        const isRunning = stream.queries.some(({ id }) => id === question.id);
        if (!isRunning || ((await this.#mayLoseExamples(question)) && (await this.write(question, "DELETE", undefined, ifUnchanged)))) this.#drop(question);
        question.isBeingRemoved = false;
      } else if (query) {
        const taken = [...stream.queries, ...(stream.socket_queries ?? []), ...this.all, ...this.#stored.shared].map(({ id }) => id);
        question.id ??= idFrom(query.prompt ?? "", taken, query.kind);
        await this.write(question, "PUT", query, ifUnchanged);
        if (question.confirmed === query) question.confirmed = null;
      }
    });
  }

  /** Asks the user first if the question has examples, since Undo does not bring those back. */
  async #mayLoseExamples({ id, accepted }) {
    const { examples } = await new Examples(this.streamId, id).list();
    const stored = examples.filter(({ fixed }) => !fixed).length;
    return !stored || confirm(`Remove this question and its ${count(stored, "example")}? Undo does not bring examples back.\n\n${accepted?.prompt ?? ""}`);
  }

  #drop(question) {
    this.removed = { question, place: this.all.indexOf(question), query: question.accepted };
    this.all = this.all.filter((each) => each !== question);
    question.accept(null);
    [question.isBeingRemoved, question.confirmed] = [false, null];
  }

  #addBlank() {
    this.all.push(new Question());
    return this.all.at(-1);
  }
}
