// The form that adds or edits a camera. It stays open until the camera is live, or shows why it is not.

import { element, markField, setText } from "../common/dom.js";
import { idFrom, nameOf, stateText } from "../common/words.js";
import { FieldError, NEW_RULE } from "../questions/fields.js";
import { request, withFreshStream } from "../service/api.js";
import { plainly } from "../service/errors.js";
import { parseAddress, serverOf } from "./address.js";

const NEW = "new"; // the form's target while it adds a camera; any other is `edit/ID`

const BLANK = { label: "", source: "", username: "", password: "", forget: false, rotate: "0", question: "Is there a person in this image?" };
const FIELD_OF_PARAM = { name: "label", source: "source", username: "username", password: "password", rotate: "rotate" };

export class CameraForm {
  /** Counts the saves. A reply that was asked for before the last one is out of date. */
  saves = 0;
  #form = element("camera-form");
  #target = null;
  #stream = null; // the camera that is being edited
  #edits = new Map(); // by target: the fields that were changed and are not saved
  #newId = null; // of a camera whose request got no reply, and which may therefore exist
  #isSaving = false;
  #isAwaited = false; // the camera has been saved, and is expected to go live

  constructor() {
    element("add-camera").addEventListener("click", () => (location.hash = `cameras/${NEW}`));
    element("camera-close").addEventListener("click", () => this.#close());
    this.#form.addEventListener("input", ({ target, inputType }) => {
      this.#edit({ [target.name]: target.type === "checkbox" ? target.checked : target.value });
      if (target.name === "source" && inputType === "insertFromPaste") this.#takeLoginFromAddress();
    });
    this.#form.elements.source.addEventListener("change", () => this.#takeLoginFromAddress());
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#isSaving) this.#submit();
    });
    // The fields hold secrets, so they are not stored. The browser asks before they are lost.
    addEventListener("beforeunload", (event) => this.#edits.size && event.preventDefault());
  }

  /** Opens the form for a target, or closes it. A camera's form appears once `follow` has brought that camera. */
  open(target = null) {
    if (target === this.#target) return;
    [this.#target, this.#stream, this.#isAwaited] = [target, null, false];
    this.#form.hidden = true;
    this.#showVerdict("");
    if (target === NEW) this.#reveal();
  }

  follow(streams) {
    const stream = streams.find(({ id }) => `edit/${id}` === this.#target);
    if (!stream) return;
    const isChanged = stream.etag !== this.#stream?.etag;
    this.#stream = stream;
    if (this.#form.hidden) this.#reveal();
    else if (isChanged) this.#draw();
    if (!this.#isAwaited) return;
    if (stream.state === "live") this.#close();
    else this.#showVerdict(stateText(stream), { isTrouble: stream.state !== "connecting" });
  }

  get #values() {
    return { ...valuesOf(this.#stream), ...this.#edits.get(this.#target) };
  }

  #edit(changes) {
    this.#edits.set(this.#target, { ...this.#edits.get(this.#target), ...changes });
    this.#isAwaited = false; // the form must not close under the typing
    this.#draw();
  }

  #takeLoginFromAddress() {
    const { source, username, password } = parseAddress(this.#values.source) ?? {};
    if (username !== undefined) this.#edit({ source, username, forget: false, ...(password !== undefined && { password }) });
  }

  #reveal() {
    this.#form.hidden = false;
    this.#draw();
    this.#form.elements.label.focus();
  }

  #draw() {
    const [inputs, stream, values] = [this.#form.elements, this.#stream, this.#values];
    for (const [name, value] of Object.entries(values)) {
      const property = typeof value === "boolean" ? "checked" : "value";
      if (inputs[name][property] !== value) inputs[name][property] = value;
    }
    const show = (name, isShown) => (inputs[name].disabled = inputs[name].closest("label").hidden = !isShown);
    const hasAddress = !stream || isNetworkCamera(stream);
    show("source", hasAddress);
    for (const name of ["username", "password"]) show(name, hasAddress && !values.forget);
    show("forget", Boolean(stream?.has_password || stream?.username));
    show("question", !stream);
    inputs.password.placeholder = !stream?.has_password ? "" : isNewServer(values, stream) ? "Type it again" : "Unchanged";
    setText(element("camera-title"), stream ? `Edit ${nameOf(stream)}` : "New camera");
    setText(element("camera-save"), !stream || (hasAddress && stream.state !== "live") ? "Connect" : "Save");
    element("camera-origin").hidden = stream?.origin !== "settings";
    Object.assign(element("camera-questions"), { hidden: !stream, href: `#camera/${stream?.id}` });
  }

  async #submit() {
    this.#takeLoginFromAddress();
    const [target, edits] = [this.#target, this.#edits.get(this.#target) ?? {}];
    [this.#isSaving, this.#isAwaited] = [true, false];
    this.#showVerdict("Saving…");
    try {
      const stream = await (this.#stream ? change(this.#stream.id, edits) : this.#add(this.#values));
      this.saves++;
      const later = Object.entries(this.#edits.get(target) ?? {}).filter(([name, value]) => value !== edits[name]);
      this.#edits.delete(target);
      if (later.length) this.#edits.set(`edit/${stream.id}`, Object.fromEntries(later));
      if (target === this.#target) this.#await(stream, later.length > 0);
    } catch (error) {
      const field = error.field ?? FIELD_OF_PARAM[error.param] ?? (error.param?.startsWith("queries") && "question");
      const text = error.isTemporary ? "This may not be saved, because the service did not answer. Try again." : plainly(error);
      if (target === this.#target) this.#showVerdict(text, { isTrouble: true, field });
    } finally {
      this.#isSaving = false;
    }
  }

  /** From now on the form edits the saved camera. */
  #await(stream, hasLaterEdits) {
    [this.#target, this.#stream, this.#isAwaited] = [`edit/${stream.id}`, stream, !hasLaterEdits];
    if (location.hash.startsWith("#cameras/")) history.replaceState(null, "", `#cameras/${this.#target}`);
    this.#draw();
    this.#showVerdict(hasLaterEdits ? "Not saved yet" : "Connecting");
    if (!isNetworkCamera(stream) && !hasLaterEdits) this.#close();
  }

  async #add(values) {
    const [name, prompt] = [values.label.trim(), values.question.trim()];
    if (!name) throw new FieldError("label", "Give the camera a name.");
    const queries = prompt ? [{ id: idFrom(prompt, [], "yes_no"), kind: "yes_no", prompt, alert: { ...NEW_RULE, for_s: 1 } }] : [];
    const login = { source: addressIn(values), username: values.username || null, password: values.password || null };
    const onlyIfNew = this.#newId ? {} : { "If-None-Match": "*" };
    const id = this.#newId ?? idFrom(name, (await request("streams")).streams.map((stream) => stream.id), "camera");
    try {
      this.#newId = null;
      return await request(`streams/${id}`, "PUT", { name, ...login, rotate: Number(values.rotate) || undefined, change_gate: true, queries }, onlyIfNew);
    } catch (error) {
      if (error.isTemporary) this.#newId = id;
      if (error.status === 412) return this.#add(values); // another browser took the id meanwhile
      throw error;
    }
  }

  #showVerdict(text, { isTrouble = false, field } = {}) {
    const verdict = element("camera-verdict");
    setText(verdict, text);
    verdict.classList.toggle("trouble", isTrouble);
    markField(this.#form, field, verdict);
    if (field) this.#form.elements[field].focus();
  }

  #close() {
    if (this.#form.contains(document.activeElement)) element("add-camera").focus();
    this.#edits.delete(this.#target);
    this.#newId = null;
    if (location.hash.startsWith("#cameras/")) history.replaceState(null, "", "#cameras");
    this.open(null);
  }
}

const isNetworkCamera = (stream) => Boolean(stream.source?.includes("://"));
const isNewServer = (values, stream) => serverOf(parseAddress(values.source)?.source ?? "") !== serverOf(stream.source);

function valuesOf(stream) {
  if (!stream) return BLANK;
  return { ...BLANK, label: nameOf(stream), source: stream.source ?? "", username: stream.username ?? "", rotate: String(stream.rotate ?? 0) };
}

function addressIn({ source }) {
  const address = parseAddress(source);
  if (!address) throw new FieldError("source", "The address must be the camera's URL, such as rtsp://192.168.1.20:554/stream1.");
  return address.source;
}

/** Saves the edited fields. Everything else stays as the service has it now. */
function change(id, edits) {
  return withFreshStream(id, (stream, ifUnchanged) => {
    const values = { ...valuesOf(stream), ...edits };
    const { source, change_gate, queries } = stream;
    const written = { source, change_gate, queries, ...(isNetworkCamera(stream) && loginIn(values, stream)) };
    if ("label" in edits) written.name = values.label.trim();
    if ("rotate" in edits) written.rotate = Number(values.rotate);
    return request(`streams/${id}`, "PUT", written, ifUnchanged);
  });
}

/** Returns the source and login to write. A stored secret is not sent to another host unless it is typed again. */
function loginIn(values, stream) {
  const [source, isMoved] = [addressIn(values), isNewServer(values, stream)];
  if (isMoved && source.includes("***")) throw new FieldError("source", "The host has changed, so type the real value in place of each ***.");
  const isUsernameCleared = stream.username && !values.username && !values.password;
  if (values.forget || isUsernameCleared) return { source, username: "", password: "" };
  if (isMoved && stream.has_password && !values.password) {
    throw new FieldError("password", "The host has changed. Type the password again, or tick “Remove the stored login”.");
  }
  return { source, username: values.username, password: values.password || null };
}
