// The form that shows and edits the selected question's fields.

import { element, make, markField, setOptions, setText } from "../common/dom.js";
import { locates, percent, questionText } from "../common/words.js";
import { adviceOn } from "./advice.js";
import { arming } from "./arming.js";
import { applies, modesIn, NEW_RULE } from "./fields.js";
import { changeKind, modelFor, STARTERS } from "./starters.js";

const HOW_OF_TYPE = { text: "typed", textarea: "typed", range: "slid" };

export class Editor {
  #form = element("query");
  #inputs = [...this.#form.querySelectorAll("input, select, textarea")];
  #list;
  #shown = {}; // the question and revision whose fields the form holds
  #questionOfKind = {}; // by kind, the question's text when the user switched to another kind

  constructor() {
    this.#form.addEventListener("input", ({ target }) => {
      if (target.name === "kind") this.#changeKind(target.value);
      else this.#list.edit({ [target.name]: target.type === "checkbox" ? target.checked : target.value }, HOW_OF_TYPE[target.type] ?? "chosen");
    });
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#list.save();
    });
    element("discard").addEventListener("click", () => {
      element("save").focus();
      this.#list.discard();
    });
    for (const [textContent, starter] of Object.entries(STARTERS)) {
      const onclick = () => this.set({ model: modelFor(this.#list.selected.fields, starter.kind), ...starter }, "starter");
      element("starters").append(make("button", { type: "button", className: "chip", textContent, onclick }));
    }
  }

  focus() {
    this.#form.elements.question.select();
  }

  /** Changes fields on the user's behalf. */
  set(changes, how) {
    this.#fill(changes);
    this.#list.edit(changes, how);
  }

  /** Shows the list's selected question. The inputs are not overwritten with the user's own typing. */
  show(list, models) {
    const question = (this.#list = list).selected;
    this.#offerLinks(list, question);
    this.#offerModels(models, question.fields);
    if (question !== this.#shown.question || question.revision !== this.#shown.revision) {
      [this.#shown, this.#questionOfKind] = [{ question, revision: question.revision }, {}];
      this.#fill(question.fields);
    }
    this.#showFieldsOfKind(question.fields);
    this.#form.elements.gap_s.placeholder = list.hasSource ? NEW_RULE.gap_s : "never";
    const { accepted, problem, typed } = question;
    const advice = problem ? undefined : typed && adviceOn(typed);
    const pending = pendingText(question, list);
    setText(element("editor-title"), accepted ? "Edit" : "New question");
    setText(element("unsaved"), pending);
    element("discard").hidden = !question.isEdited;
    setText(element("remote-notice"), typed ? models.remoteWarning(typed) : "");
    setText(element("problem"), problem?.message ?? "");
    setText(element("advice"), advice?.message ?? "");
    markField(this.#form, problem?.field, element("problem"));
    if (advice) this.#placeAdvice(advice.field);
  }

  /** Lists the other questions that this one can depend on. */
  #offerLinks({ acceptedQueries }, { id, fields }) {
    const offers = {
      each: ["Whole picture", ({ kind }) => kind === "detect", (query) => `Each: ${query.prompt}`],
      condition: ["Always", (query) => query.kind === "yes_no" || locates(query), (query) => `Only while: ${questionText(query)}`],
    };
    for (const [name, [without, fits, words]] of Object.entries(offers)) {
      const options = acceptedQueries.filter((query) => query.id !== id && fits(query)).map((query) => new Option(words(query), query.id));
      this.#offer(name, without, options, fields[name], "A question that is not running");
    }
  }

  /** Lists the models for the question, its alert's description and its verifier. */
  #offerModels(models, fields) {
    const choices = { model: locates(fields) ? models.locating : models.talking, describe_model: models.talking, verify: models.talking };
    const usual = { model: models.nameFor({ kind: fields.kind }), describe_model: "default" };
    for (const [name, names] of Object.entries(choices)) {
      const options = names.filter((each) => each !== usual[name]).map((each) => new Option(models.label(each), each));
      this.#offer(name, usual[name] ? models.label(usual[name]) : "None", options, fields[name], models.label(fields[name]));
    }
  }

  /** Fills a select, starting with an empty option labelled `without`. `chosen` is listed even if it is not in `options`. */
  #offer(name, without, options, chosen, chosenLabel) {
    const unlisted = chosen && !options.some(({ value }) => value === chosen) ? [new Option(chosenLabel, chosen)] : [];
    setOptions(this.#form.elements[name], [new Option(without, ""), ...options, ...unlisted]);
    this.#form.elements[name].value = chosen;
  }

  #placeAdvice(name) {
    const input = this.#form.elements[name];
    const before = input.closest(".fields") ?? input.closest("label");
    if (before.nextElementSibling !== element("advice")) before.after(element("advice"));
  }

  #changeKind(kind) {
    const { fields } = this.#list.selected;
    this.#questionOfKind[fields.kind] = fields.question;
    this.set(changeKind(fields, kind, this.#questionOfKind[kind]), "reworded");
  }

  #fill(fields) {
    for (const [name, value] of Object.entries(fields)) {
      this.#form.elements[name][typeof value === "boolean" ? "checked" : "value"] = value;
    }
  }

  #showFieldsOfKind(fields) {
    const { kind, alert, threshold } = fields;
    const { question, equals, verify_prompt } = this.#form.elements;
    element("rule").hidden = !alert;
    element("always-armed").hidden = Boolean(fields.during.trim() || modesIn(fields));
    setText(element("during-zone"), arming.timezone && ` these hours, in ${arming.timezone}`);
    for (const input of this.#inputs) {
      (input.closest("label") ?? input).hidden = !applies(fields, input.name) || input.options?.length === 1;
      input.disabled = Boolean(input.closest("#query [hidden]"));
    }
    question.placeholder = locates({ kind }) ? "Name an object" : "Ask about the picture";
    equals.placeholder = kind === "json" ? '{"main_object": "cat"}' : "The answer that sets it off";
    verify_prompt.placeholder = locates({ kind }) ? "Whether it is there" : "The same question";
    setText(element("threshold-value"), percent(threshold) + (alert ? "" : ", for the alert"));
  }
}

function pendingText({ confirmed, conflict, isEdited, needsConfirmation }, { failure, isCamera }) {
  if (confirmed && failure?.status === 404 && isCamera) return "Not saved: this camera has been removed";
  if (confirmed) return failure ? "Not saved yet: waiting for the service" : "Saving…";
  if (!isEdited) return "";
  return conflict ?? (needsConfirmation ? "Not saved yet: Save starts the alert with these words" : "Not saved yet");
}
