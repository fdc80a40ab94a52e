// The questions on this device's camera or file. They live in the browser, and follow the typing.

import { RequestError } from "../service/http.js";
import { isSameQuery } from "./fields.js";
import { QuestionList } from "./list.js";
import { StoredQuestions } from "./storage.js";

const TYPING_PAUSE_MS = 600;
const TAKING_MS = 5000; // how long the service is given to take the list that the socket sent
const FIRST_QUERY = { id: "q1", kind: "ask", prompt: "What is in this image?" };
const STORAGE_NAME = "questions";

/** Returns the queries that run on this device's camera whenever it is on. */
export const storedOwnQueries = () => (new StoredQuestions(STORAGE_NAME).load()?.questions ?? []).map(({ accepted }) => accepted).filter(Boolean);

export class OwnQuestions extends QuestionList {
  #timers = new WeakMap();
  #listSentAt = -Infinity;

  constructor() {
    super(STORAGE_NAME, [FIRST_QUERY]);
    for (const question of this.all) if (question.isEdited && !question.needsConfirmation) question.confirm();
  }

  /** Each half-typed wording of a rule could start an alert, so a rule's wording waits for Save. */
  edit(changes, how) {
    const question = this.selected;
    const isUnfinished = how === "typed" || how === "reworded" || (question.needsConfirmation && how !== "starter");
    question.needsConfirmation = (changes.alert ?? question.fields.alert) && isUnfinished;
    super.edit(changes, how);
    clearTimeout(this.#timers.get(question));
    const apply = () => question.isEdited && !question.needsConfirmation && this.save(question);
    if (how === "typed" || how === "slid") this.#timers.set(question, setTimeout(apply, TYPING_PAUSE_MS));
    else apply();
  }

  /** Returns the queries that a new connection begins with. */
  beginConnection() {
    this.#listSentAt = performance.now();
    return this.acceptedQueries;
  }

  /** Holds single writes back until the socket's list has arrived. One that came first would end the others' alerts. */
  follow({ queries }) {
    const isOnItsWay = !queries.length && this.acceptedQueries.length && performance.now() - this.#listSentAt < TAKING_MS;
    if (isOnItsWay) throw new RequestError(0);
  }

  /** A restarted service refuses the whole list for one query that it no longer takes. The others then go singly. */
  async repair(stream) {
    // A query comes after those that it names.
    const depth = (query) => (query ? 1 + Math.max(...[query.when, query.each].map((id) => depth(id && this.find(id)?.accepted))) : 0);
    for (const question of this.all.toSorted((one, other) => depth(one.accepted) - depth(other.accepted))) {
      const { id, accepted, isBeingRemoved } = question;
      if (!accepted || isBeingRemoved || isSameQuery(accepted, stream.queries.find((query) => query.id === id))) continue;
      if (!(await this.write(question, "PUT", accepted))) question.accept(null);
    }
  }
}
