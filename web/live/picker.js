// Lets the user choose a source among this device's cameras, a video file, and the service's streams.

import { cameras } from "../service/api.js";
import { isViewer } from "../service/session.js";
import { element, make, setOptions } from "../common/dom.js";
import { nameOf } from "../common/words.js";

export class Picker {
  #select = element("source");
  #chosen = {};
  #file = null;
  #devices = [];
  #streams = [];

  /** Calls back with `{deviceId}`, `{file}` or `{stream}`. */
  constructor(onChoice) {
    const chooser = element("file");
    this.#select.addEventListener("change", () => {
      const [kind, name] = this.#select.value.split(/:(.*)/);
      onChoice(kind === "file" ? { file: this.#file } : { [kind]: name });
    });
    chooser.addEventListener("change", () => {
      if (chooser.files.length) onChoice({ file: (this.#file = chooser.files[0]) });
      chooser.value = "";
    });
    for (const button of document.querySelectorAll(".open-file")) button.addEventListener("click", () => chooser.click());
    element("camera-retry").addEventListener("click", () => onChoice({ deviceId: this.#presentDeviceId }));
    this.#select.addEventListener("focus", () => this.show(this.#chosen)); // cameras may have been added elsewhere
    // The browser names the cameras only after the user has allowed one.
    element("camera").addEventListener("loadedmetadata", () => this.show(this.#chosen));
    navigator.mediaDevices?.addEventListener("devicechange", () => this.show(this.#chosen));
  }

  /** The chosen camera's id, unless that camera is gone. */
  get #presentDeviceId() {
    return this.#devices.find(({ deviceId }) => deviceId === this.#chosen.deviceId)?.deviceId;
  }

  async show(source) {
    this.#chosen = source;
    this.#draw();
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    this.#devices = devices.filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
    this.#streams = await cameras().catch(() => this.#streams);
    this.#draw();
  }

  #draw() {
    const { file, stream } = this.#chosen;
    const inUse = element("camera").srcObject?.getVideoTracks()[0].getSettings().deviceId ?? this.#chosen.deviceId;
    const devices = this.#devices.map(({ label, deviceId }) => new Option(label || "Webcam", `deviceId:${deviceId}`));
    const own = devices.length ? devices : [new Option("Webcam", "deviceId:")];
    if (this.#file) own.push(new Option(this.#file.name, "file"));
    const unlisted = stream && !this.#streams.some(({ id }) => id === stream) ? [{ id: stream }] : [];
    const streams = [...this.#streams, ...unlisted].map((each) => new Option(nameOf(each), `stream:${each.id}`));
    const groups = [make("optgroup", { label: "This device" }, ...(isViewer() ? [] : own)), make("optgroup", { label: "Cameras" }, ...streams)];
    setOptions(this.#select, groups.filter((group) => group.children.length));
    this.#select.value = stream ? `stream:${stream}` : file ? "file" : `deviceId:${inUse}`;
    if (this.#select.selectedIndex < 0) this.#select.selectedIndex = 0;
  }
}
