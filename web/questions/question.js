// One question on the page. What is typed, what is to be sent and what the service accepted are kept apart.

import { Answer } from "../common/answer.js";
import { locates } from "../common/words.js";
import { plainly } from "../service/errors.js";
import { FieldError, isSameQuery, takes, toFields, toQuery, unlessWrong } from "./fields.js";

const BLANK = toFields({ kind: "yes_no" });
const HISTORY_MS = 120e3;

export class Question {
  id = null;
  /** Identifies the question while it has no id. */
  draft = Math.random().toString(36);
  /** The editor's values, as they are typed. */
  fields = BLANK;
  /** The query that waits to be sent, or is on its way. */
  confirmed = null;
  /** The query that the service runs, which the answers belong to. */
  accepted = null;
  /** Whether a question with a rule has typed edits that wait for Save. */
  needsConfirmation = false;
  isBeingRemoved = false;
  /** Why the fields were not accepted, as `{field, message}`. */
  problem = null;
  /** What another browser did to the query while it was being edited here. */
  conflict = null;
  /** Counts the times that the fields were replaced by something other than the editor. */
  revision = 0;
  /** Whether the fields hold a different question, rather than a rewording of the accepted one. */
  isAnother = false;

  answer = null;
  earlierAnswer = null;
  /** The text that is being written, as `{frame, text}`. */
  partial = null;
  /** A yes/no's recent probabilities, as `{at, probability, wording, lastsMs}`. */
  history = [];
  /** The service's warning about the accepted query, and its error in answering it. */
  warning = null;
  failure = null;

  constructor(stored = {}) {
    Object.assign(this, stored, { fields: { ...BLANK, ...stored.fields } });
  }

  static of(query) {
    return new Question({ id: query.id, accepted: query, fields: toFields(query) });
  }

  /** Returns the state that is stored for a reload. */
  toJSON() {
    const { id, draft, fields, accepted, needsConfirmation, problem, conflict } = this;
    return { id, draft, fields, accepted, needsConfirmation, problem, conflict };
  }

  get key() {
    return this.id ?? this.draft;
  }

  /** The query in the fields, or undefined while they are incomplete. */
  get typed() {
    return unlessWrong(() => toQuery(this.fields, this.accepted));
  }

  get isBlank() {
    return !this.accepted && Object.keys(BLANK).every((name) => this.fields[name] === BLANK[name]);
  }

  get isEdited() {
    return !this.isBlank && !isSameQuery(this.typed, this.accepted);
  }

  /** Whether the answer has no probability. A rule then uses only the value, and its threshold has no effect. */
  get ignoresThreshold() {
    const { kind, value = null, probability } = this.answer?.result ?? {};
    if (value === null || this.accepted.each) return false;
    if (locates({ kind })) return Boolean(this.accepted.alert?.min_probability) && value.some((found) => !("score" in found));
    return takes(kind, "threshold") && probability === null;
  }

  /** What the model is asked. A change of the rule or the rate leaves it the same. */
  get wording() {
    const { id, alert, max_fps, ...asked } = this.accepted ?? {};
    return JSON.stringify(asked);
  }

  /** Queues the query in the fields for sending, or records what is wrong with them. */
  confirm() {
    try {
      this.confirmed = toQuery(this.fields, this.accepted);
      [this.problem, this.conflict, this.needsConfirmation] = [null, null, false];
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      this.problem = { field: error.field, message: error.message };
    }
  }

  discard() {
    [this.confirmed, this.problem, this.conflict] = [null, null, null];
    this.needsConfirmation = this.isAnother = false;
    this.fields = this.accepted ? toFields(this.accepted, this.fields) : BLANK;
    this.revision++;
  }

  accept(query) {
    const [wording, kind] = [this.wording, this.accepted?.kind];
    this.accepted = query;
    if (wording === this.wording) return;
    this.forgetAnswers({ keepsHistory: !this.isAnother && kind === query?.kind });
    [this.warning, this.isAnother] = [null, false];
  }

  /** Puts the service's spelling of the spans that were `sent` in their field, unless the user has typed on. */
  respell(sent) {
    const { during } = toFields(this.accepted);
    if (!sent.alert || during === this.fields.during || String(this.typed?.alert?.during) !== String(sent.alert.during)) return;
    this.fields = { ...this.fields, during };
    this.revision++;
  }

  /** Adopts the service's present query, which is null if it has none. A local edit is kept. */
  follow(query) {
    if (query ? isSameQuery(query, this.accepted) : !this.accepted) return;
    const [wasEdited, isOurs] = [this.isEdited, isSameQuery(query, this.confirmed)];
    this.accept(query);
    if (isOurs) this.confirmed = null; // it was sent, but the reply was lost
    else if (!wasEdited || isSameQuery(query, this.typed)) this.discard();
    else {
      this.confirmed = null;
      this.conflict = query
        ? "This question was changed elsewhere meanwhile. Save replaces that change, and Discard shows it."
        : "This question was removed elsewhere meanwhile. Save brings it back.";
    }
  }

  /** Stores a result, unless it answers another wording. `ageMs` is how old its frame is. */
  takeResult(result, ageMs) {
    const query = this.accepted;
    if (query?.kind !== result.kind || query.prompt !== (result.prompt ?? undefined)) return;
    [this.earlierAnswer, this.answer] = [this.answer, new Answer(result, query, ageMs)];
    [this.partial, this.failure] = [null, null];
    if (!this.answer.isSkipped) this.warning = result.warning ?? null;
    if (result.kind !== "yes_no" || result.value === null) return;
    const { takenAt: at, lastsMs } = this.answer;
    this.history.push({ at, lastsMs, probability: result.probability ?? Number(result.value), wording: this.wording });
    while (at - this.history[0].at > HISTORY_MS) this.history.shift();
  }

  takeToken({ frame, text }) {
    this.partial = { frame, text: (this.partial?.frame === frame ? this.partial.text : "") + text };
  }

  takeError(event) {
    [this.partial, this.failure] = [null, plainly(event)];
  }

  forgetAnswers({ keepsHistory = false } = {}) {
    this.answer = this.earlierAnswer = this.partial = this.failure = null;
    if (!keepsHistory) this.history = [];
  }
}
