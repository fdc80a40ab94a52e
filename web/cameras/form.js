// The form that adds a network camera, and stays until the camera is live or says why it is not.

import { changeStream, request } from "../service/api.js";
import { element, setText } from "../common/dom.js";
import { stateText } from "../live/feeds.js";
import { idFrom } from "../common/words.js";

export class CameraForm {
  #form = element("camera-form");
  #id = null; // once the stream exists
  #awaited = false;

  constructor() {
    element("add-camera").addEventListener("click", () => this.open());
    element("camera-close").addEventListener("click", () => this.#close());
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#save().catch((error) => this.#showVerdict(error.message, true));
    });
  }

  open(stream) {
    const { source, username, label } = this.#form.elements;
    this.#form.reset();
    this.#form.hidden = this.#awaited = false;
    this.#setId(stream?.id ?? null);
    [label.value, source.value, username.value] = [stream?.id ?? "", stream?.source ?? "", stream?.username ?? ""];
    this.#showVerdict("");
    (stream ? source : label).focus();
  }

  follow(streams) {
    const stream = streams.find(({ id }) => id === this.#id);
    if (!(stream && this.#awaited)) return;
    if (stream.state === "live") this.#close();
    else this.#showVerdict(stateText(stream), stream.state !== "connecting");
  }

  async #save() {
    const { label, source, username, password, question } = this.#form.elements;
    const login = { source: source.value.trim(), username: username.value || null, password: password.value || null };
    this.#awaited = false;
    if (this.#id) await changeStream(this.#id, login);
    else {
      const id = idFrom(label.value, (await request("streams")).streams.map((stream) => stream.id));
      const prompt = question.value.trim();
      const queries = prompt ? [{ id: idFrom(prompt), kind: "yes_no", prompt, alert: { for_s: 1 } }] : [];
      await request(`streams/${id}`, "PUT", { ...login, change_gate: true, queries });
      this.#setId(id);
    }
    this.#awaited = true;
    this.#showVerdict("Connecting");
  }

  #setId(id) {
    const { label, password, question } = this.#form.elements;
    this.#id = id;
    label.disabled = question.closest("label").hidden = Boolean(id);
    password.placeholder = id ? "Unchanged" : "";
  }

  #showVerdict(text, isTrouble = false) {
    setText(element("camera-verdict"), text);
    element("camera-verdict").classList.toggle("trouble", isTrouble);
  }

  #close() {
    if (this.#form.contains(document.activeElement)) element("add-camera").focus();
    this.#form.reset();
    this.#form.hidden = true;
    this.#awaited = false;
  }
}
