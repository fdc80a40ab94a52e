// Stores a list of questions in the browser. A tab writes only its own changes to the list that all tabs share.

import { loadOwn, loadShared, storeOwn, storeShared } from "../common/stored.js";
import { Question } from "./question.js";

export class StoredQuestions {
  #name;
  #known = new Map(); // by key, each question's JSON as this tab last loaded or stored it

  constructor(name) {
    this.#name = name;
  }

  /** The questions of all tabs. */
  get shared() {
    return questionsIn(loadShared(this.#name));
  }

  /** Returns `{questions, selected}`: this tab's questions and those that others have added. It is undefined at first. */
  load() {
    const own = loadOwn(this.#name) ?? loadShared(this.#name);
    if (!own) return undefined;
    const questions = questionsIn(own);
    questions.push(...this.shared.filter(({ key }) => !questions.some((each) => each.key === key)));
    this.#known = jsonByKey(questions);
    return { questions, selected: questions[own.selected] };
  }

  store(questions, selected) {
    storeOwn(this.#name, { questions, selected: questions.indexOf(selected) });
    const [former, present] = [this.#known, jsonByKey(questions)];
    const removed = [...former.keys()].filter((key) => !present.has(key));
    const changed = questions.filter(({ key }) => former.get(key) !== present.get(key));
    if (!removed.length && !changed.length) return;
    const shared = new Map([...this.shared, ...changed].map((question) => [question.key, question]));
    for (const key of removed) shared.delete(key);
    storeShared(this.#name, { questions: [...shared.values()], selected: [...shared.keys()].indexOf(selected.key) });
    this.#known = present;
  }
}

const questionsIn = (stored) => (stored?.questions ?? []).map((each) => new Question(each));
const jsonByKey = (questions) => new Map(questions.filter(({ isBlank }) => !isBlank).map((each) => [each.key, JSON.stringify(each)]));
