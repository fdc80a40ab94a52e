// The live view: one source, its questions and their answers.

import { element, setText } from "../common/dom.js";
import { marksOf } from "../common/marks.js";
import { every } from "../common/waiting.js";
import { settingsText } from "../common/words.js";
import { AnswerHistory } from "../history/history.js";
import { CameraQuestions } from "../questions/camera.js";
import { Cards } from "../questions/cards.js";
import { Editor } from "../questions/editor.js";
import { cropFields, toCrop, unlessWrong } from "../questions/fields.js";
import { OwnQuestions } from "../questions/own.js";
import { sinceMs } from "../service/clock.js";
import { plainly } from "../service/errors.js";
import { isViewer } from "../service/session.js";
import { Teaching } from "../teaching/teaching.js";
import { drawChart } from "./chart.js";
import { OwnCounts, ServiceCounts } from "./counts.js";
import { followCrop } from "./crop.js";
import { followStream, sendOwnVideo } from "./feeds.js";
import { showLatency } from "./latency.js";
import { Overlay } from "./overlay.js";
import { Shapes } from "./shapes.js";
import { Stage } from "./stage.js";
import { Tracks } from "./tracks.js";

const REFRESH_MS = 200;

export class Live {
  #stage = new Stage();
  #overlay = new Overlay();
  #editor = new Editor();
  #cards = new Cards();
  #showCrop = followCrop(this.#stage, (crop) => this.#editor.set(cropFields(crop), "chosen"));
  #shapes = new Shapes(this.#stage, (fields) => this.#editor.set(fields, "chosen"));
  #tracks = new Tracks(this.#stage);
  #teaching = new Teaching();
  #history = new AnswerHistory();
  #camera; // the id of the service's stream that is shown, if it is one
  #wanted = null; // the id of the question to select once the list has it
  #lists = new Map([[undefined, new OwnQuestions()]]); // by stream; a list keeps sending its edits after the user leaves its view
  #questions;
  #health;
  #state = null; // the stream's state, or null without a connection
  #alerting = new Set();
  #counts; // the lines' counts of crossings
  #sentMsAgo = new WeakMap(); // by result
  #drawn = {}; // the question and the answers that are on the screen
  #isDrawDue = false;

  constructor(health) {
    this.#health = health;
    element("add-question").addEventListener("click", () => {
      this.#questions.select();
      this.#editor.focus();
    });
  }

  /** Shows `{stream}`, `{deviceId}`, `{file}` or `{}`, which is the default camera, until the signal aborts. */
  open(source, signal) {
    const stream = (this.#camera = source.stream);
    this.#history.show();
    if (!this.#lists.has(stream)) this.#lists.set(stream, new CameraQuestions(stream));
    const questions = (this.#questions = this.#lists.get(stream));
    for (const question of questions.all) question.forgetAnswers();
    questions.onChange = () => signal.aborted || this.#drawQuestions();
    [this.#alerting, this.#counts, this.#drawn] = [new Set(), stream ? new ServiceCounts() : new OwnCounts(questions, source.file), {}];
    this.#setState(null);
    for (const id of ["transport", "origin-notice", "error"]) setText(element(id), "");
    this.#stage.use(source);
    if (stream) followStream(stream, questions, this, signal);
    else sendOwnVideo(source, questions, this, this.#health, signal);
    this.#drawQuestions();
    every(REFRESH_MS, signal, () => this.#drawAnswers());
  }

  /** Selects the question that this query string names. */
  showQuestion(text = "") {
    this.#wanted = new URLSearchParams(text).get("query");
    this.#drawQuestions();
  }

  /** `sentMsAgo` is the time since a result's frame left this page, where that is known. */
  onEvent(event, sentMsAgo) {
    const question = this.#questions.find(event.query);
    this.#counts.takeEvent(event);
    if (event.type === "status") this.#setState(event.state);
    else if (event.type === "tracks") this.#tracks.take(event);
    else if (event.type === "alert" && event.state === "started") this.#alerting.add(event.query);
    else if (event.type === "alert" && !event.object) this.#alerting.delete(event.query); // one object's alert may end while another's is still open
    else if (event.type === "token") question?.takeToken(event);
    else if (event.type === "error" && question) question.takeError(event);
    else if (event.type === "error" && !event.query && !isHandledElsewhere(event)) setText(element("error"), plainly(event));
    else if (event.type === "result") {
      this.#sentMsAgo.set(event, sentMsAgo);
      question?.takeResult(event, sentMsAgo ?? ageOf(event));
      this.#outdateAnswers();
      setText(element("error"), "");
    }
    this.#drawSoon();
  }

  /** Updates the view from a polled description of the stream, which covers any events that were missed. */
  onStream(stream) {
    const { alerting, latest, counts, errors } = stream;
    this.#alerting = new Set(alerting);
    setText(element("origin-notice"), settingsText(stream));
    for (const [query, each] of Object.entries(counts)) if (!this.#tracks.has(query)) this.#counts.takeEvent({ query, counts: each });
    for (const result of Object.values(latest)) {
      const question = this.#questions.find(result.query);
      if (question && !question.answer) question.takeResult(result, ageOf(result));
    }
    for (const [id, error] of Object.entries(errors)) if (error.code === "bad_query") this.#questions.find(id)?.takeError(error);
    this.#outdateAnswers();
  }

  onClose() {
    this.#setState(null);
  }

  #setState(state) {
    this.#state = state;
    this.#outdateAnswers();
    if (state !== "live") this.#tracks.clear();
    for (const question of this.#questions.all) question.partial = null;
  }

  /** During an outage, marks all answers as old, so that they are not shown as current afterwards. */
  #outdateAnswers() {
    if (this.#state && this.#state !== "live") for (const { answer } of this.#questions.all) answer?.outdate();
  }

  #drawQuestions() {
    const { isLoaded = true } = this.#questions;
    if (isLoaded && this.#wanted) [this.#questions.selected, this.#wanted] = [this.#questions.find(this.#wanted) ?? this.#questions.selected, null];
    const { selected } = this.#questions;
    element("asking").hidden = !isLoaded;
    this.#editor.show(this.#questions, this.#health.models);
    this.#showCrop(unlessWrong(() => toCrop(selected.fields)), { isAnother: selected !== this.#drawn.question });
    this.#drawn.question = selected;
    this.#drawAnswers();
  }

  /** Draws at most once for each screen refresh, since events may come faster. */
  #drawSoon() {
    if (!this.#isDrawDue) requestAnimationFrame(() => this.#drawAnswers());
    this.#isDrawDue = true;
  }

  #drawAnswers() {
    const { all, selected } = this.#questions;
    const isLiveFor = ({ accepted }) => this.#state === "live" && this.#health.serves(accepted);
    const [isLive, { models }] = [isLiveFor(selected), this.#health];
    const current = all.map((question) => (question.answer?.isCurrent(isLiveFor(question)) ? question.answer.result : undefined));
    this.#isDrawDue = false;
    if (element("live-view").hidden) return; // the webcam keeps sending while another view is open
    element("overlay").hidden = this.#state !== "live";
    this.#overlay.show(selected, isLive, this.#waitText(selected), models);
    this.#cards.show(this.#questions, this.#alerting, this.#counts, isLiveFor);
    this.#teaching.show(this.#questions, isLive, models);
    this.#history.show(this.#camera, selected.accepted);
    drawChart(selected, isLive);
    element("no-threshold").hidden = !selected.ignoresThreshold;
    const asked = selected.answer?.result.asked;
    setText(element("asked"), asked ? `The model was asked: “${asked}”` : "");
    this.#shapes.show(this.#questions, (id) => this.#counts.of(id));
    this.#tracks.show(this.#questions.acceptedQueries, current.filter((result, at) => result && all[at].accepted.each));

    const untracked = current.filter((result) => result && !this.#tracks.has(result.query));
    const results = [selected.answer?.isSkipped ? undefined : current[all.indexOf(selected)], ...untracked];
    if (results.length === this.#drawn.results?.length && results.every((each, at) => each === this.#drawn.results[at])) return;
    this.#drawn.results = results;
    showLatency(results[0], this.#sentMsAgo.get(results[0]), this.#health.ready?.target_ms);
    element("marks").replaceChildren(...marksOf(untracked, (mark, found) => this.#stage.place(mark, found)));
  }

  #waitText({ accepted, isBlank, failure }) {
    if (!accepted && isViewer()) return "This camera has no questions.";
    if (!accepted) return isBlank ? "Type a question." : "This question is not running yet.";
    const { models } = this.#health;
    const wait = models.waitText(models.nameFor(accepted));
    if (wait) return `${wait}…`;
    return failure ? "No answer." : (models.silenceText(accepted) ?? "Looking…");
  }
}

/** Errors that need no message here. `sender_busy` is normal once WebRTC takes over, and the list shows refused queries. */
const isHandledElsewhere = ({ code, frame }) => code === "sender_busy" || (/^(bad_query|limit_)/.test(code) && frame === undefined);

const ageOf = (result) => Math.max(result.latency_ms.total, sinceMs(result.time));
