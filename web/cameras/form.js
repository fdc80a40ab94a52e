// The form that adds or edits a camera. It stays open until the camera is live, or shows why it is not.

import { element, markField, setText } from "../common/dom.js";
import { nameOf, settingsText, stateText } from "../common/words.js";
import { plainly } from "../service/errors.js";
import { addCamera, changeCamera, Conflict, newCameraId, valuesOf } from "./saving.js";

const NEW = "new"; // the form's target while it adds a camera; any other is `edit/ID`
const FIELD_OF_PARAM = { name: "label", source: "source", username: "username", password: "password", rotate: "rotate", verify_tls: "verify_tls" };
const REMOVED = "This camera has been removed.";

export class CameraForm {
  /** Counts the saves. A reply to a request from before the last save is out of date. */
  saves = 0;
  #form = element("camera-form");
  #target = null;
  #stream = null; // the camera that is being edited
  #edits = new Map(); // by target: the fields that were changed and are not saved
  #before = new Map(); // by target: the values that those fields and the address had before the edit
  #isRemoved = false;
  #newId = null; // the id of a new camera whose request got no reply, so that it may exist already
  #isSaving = false;
  #isAwaited = false; // the camera has been saved, and is expected to go live

  constructor() {
    element("add-camera").addEventListener("click", () => (location.hash = `cameras/${NEW}`));
    element("camera-close").addEventListener("click", () => this.#close());
    this.#form.addEventListener("input", ({ target }) => this.#edit(target.name, target.type === "checkbox" ? target.checked : target.value));
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#isSaving) this.#submit();
    });
    // The fields hold secrets, so they are not stored. Instead the browser warns before the page is left.
    addEventListener("beforeunload", (event) => this.#edits.size && event.preventDefault());
  }

  /** Opens the form for a target, or closes it. A camera's form appears once `follow` has been given that camera. */
  open(target = null) {
    if (target === this.#target) return;
    [this.#target, this.#stream, this.#isAwaited, this.#isRemoved] = [target, null, false, false];
    this.#form.hidden = true;
    this.#showVerdict("");
    if (target === NEW) this.#reveal();
  }

  /** Updates the form from the service's list of streams. */
  follow(streams) {
    if (!this.#target?.startsWith("edit/")) return;
    const stream = streams.find(({ id }) => `edit/${id}` === this.#target);
    this.#setRemoved(!stream);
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

  /** Records an edit. A field that is changed back counts as unedited, and shows the service's value again. */
  #edit(name, value) {
    const [edits, present] = [{ ...this.#edits.get(this.#target) }, valuesOf(this.#stream)];
    const before = { ...(Object.keys(edits).length ? this.#before.get(this.#target) : present) };
    if (!(name in edits)) before[name] = present[name];
    edits[name] = value;
    if (value === before[name] && !this.#isSaving) delete edits[name];
    this.#setEdits(this.#target, edits, before);
    this.#isAwaited = false; // the form must not close while the user is typing
    this.#draw();
  }

  #setEdits(target, edits, before) {
    if (Object.keys(edits).length) this.#edits.set(target, edits);
    else this.#edits.delete(target);
    this.#before.set(target, before);
  }

  #setRemoved(isRemoved) {
    if (isRemoved === this.#isRemoved) return;
    [this.#isRemoved, this.#isAwaited, this.#form.hidden] = [isRemoved, false, !isRemoved];
    this.#draw();
    this.#showVerdict(isRemoved ? REMOVED : "", { isTrouble: true });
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
    const isGone = this.#isRemoved;
    const show = (name, isShown) => (inputs[name].disabled = inputs[name].closest("label").hidden = isGone || !isShown);
    const hasAddress = !stream || isNetworkCamera(stream);
    for (const name of ["label", "rotate", "remember"]) show(name, true);
    show("source", hasAddress);
    for (const name of ["username", "password"]) show(name, hasAddress && !values.forget);
    show("forget", Boolean(stream?.has_password || stream?.username));
    show("verify_tls", /^\s*(https|rtsps|rtmps):/i.test(values.source));
    show("question", !stream);
    setText(element("remember-note"), isGone ? "" : rememberText(values.remember, stream?.remember));
    inputs.password.placeholder = stream?.has_password ? "Unchanged" : "";
    setText(element("camera-title"), stream ? `Edit ${nameOf(stream)}` : isGone ? "Edit a camera" : "New camera");
    setText(element("camera-save"), !stream || (hasAddress && stream.state !== "live") ? "Connect" : "Save");
    element("camera-save").hidden = isGone;
    setText(element("camera-origin"), stream && !isGone ? settingsText(stream) : "");
    setText(element("camera-id"), stream && !isGone ? `Its id, for the API and the settings file: ${stream.id}` : "");
    Object.assign(element("camera-questions"), { hidden: !stream || isGone, href: `#camera/${stream?.id}` });
  }

  async #submit() {
    const [target, edits] = [this.#target, this.#edits.get(this.#target) ?? {}];
    [this.#isSaving, this.#isAwaited] = [true, false];
    this.#showVerdict("Saving…");
    try {
      const stream = await (this.#stream ? changeCamera(this.#stream.id, edits, this.#before.get(target)) : this.#add(this.#values));
      this.saves++;
      const later = Object.entries(this.#edits.get(target) ?? {}).filter(([name, value]) => value !== edits[name]);
      this.#edits.delete(target);
      this.#setEdits(`edit/${stream.id}`, Object.fromEntries(later), valuesOf(stream));
      if (target === this.#target) this.#await(stream, later.length > 0);
    } catch (error) {
      if (error instanceof Conflict) this.#before.get(target)[error.field] = valuesOf(error.stream)[error.field];
      if (target === this.#target) this.#showFailure(error);
    } finally {
      this.#isSaving = false;
    }
  }

  #showFailure(error) {
    if (error.status === 404) return this.#setRemoved(true);
    const field = error.field ?? FIELD_OF_PARAM[error.param] ?? (error.param?.startsWith("queries") && "question");
    const text = error.isTemporary ? "This may not be saved, because the service did not answer. Try again." : plainly(error);
    this.#showVerdict(text, { isTrouble: true, field });
  }

  /** Switches the form to editing the saved camera, and waits for that camera to go live. */
  #await(stream, hasLaterEdits) {
    [this.#target, this.#stream, this.#isAwaited] = [`edit/${stream.id}`, stream, !hasLaterEdits];
    if (location.hash.startsWith("#cameras/")) history.replaceState(null, "", `#cameras/${this.#target}`);
    this.#draw();
    this.#showVerdict(hasLaterEdits ? "Not saved yet" : "Connecting");
    if (!isNetworkCamera(stream) && !hasLaterEdits) this.#close();
  }

  async #add(values) {
    const id = this.#newId ?? newCameraId(values);
    try {
      const stream = await addCamera(id, values);
      this.#newId = null;
      return stream;
    } catch (error) {
      if (error.isTemporary) this.#newId = id;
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

function rememberText(isTicked, isOn) {
  if (isTicked && !isOn) return "It keeps a small picture of each new moment. The first use downloads the search model, by default 1.5 GB.";
  return isOn && !isTicked ? "The moments that it has kept stay until they expire, or the camera is removed." : "";
}
