// The list of sources: this device's cameras, a video file, and the service's streams.

import { cameras } from "../service/api.js";
import { element, make } from "../common/dom.js";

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
    element("camera-retry").addEventListener("click", () => onChoice({ deviceId: this.#chosen.deviceId }));
    // Cameras have names only once one of them is allowed.
    element("camera").addEventListener("loadedmetadata", () => this.show(this.#chosen));
    navigator.mediaDevices?.addEventListener("devicechange", () => this.show(this.#chosen));
  }

  async show(source) {
    this.#chosen = source;
    this.#draw();
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    this.#devices = devices.filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
    this.#streams = (await cameras().catch(() => [])).map(({ id }) => id);
    this.#draw();
  }

  #draw() {
    const { file, stream } = this.#chosen;
    const inUse = element("camera").srcObject?.getVideoTracks()[0].getSettings().deviceId ?? this.#chosen.deviceId;
    const devices = this.#devices.map(({ label, deviceId }) => new Option(label || "Camera", `deviceId:${deviceId}`));
    const own = devices.length ? devices : [new Option("Camera", "deviceId:")];
    if (this.#file) own.push(new Option(this.#file.name, "file"));
    const streams = [...new Set([...this.#streams, stream ?? []].flat())].map((id) => new Option(id, `stream:${id}`));
    const groups = [make("optgroup", { label: "This device" }, ...own), make("optgroup", { label: "Cameras" }, ...streams)];
    this.#select.replaceChildren(...groups.filter((group) => group.children.length));
    this.#select.value = stream ? `stream:${stream}` : file ? "file" : `deviceId:${inUse}`;
    if (this.#select.selectedIndex < 0) this.#select.selectedIndex = 0;
  }
}
