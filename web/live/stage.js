// Maps between the screen and the frame. Results are in fractions of the frame, which is never mirrored.

import { element } from "../common/dom.js";
import { place } from "../common/marks.js";
import { load, store } from "../common/stored.js";

export class Stage {
  /** The element that covers the frame exactly, without the bars beside it. */
  layer = element("picture");
  #screens = [element("camera"), element("preview")];
  #screen = this.#screens[0];
  #mirror = element("mirror");
  #mirrorName; // under which the source's mirror setting is stored
  #placed = new WeakMap();

  constructor() {
    for (const screen of this.#screens) {
      new ResizeObserver(() => this.#fit()).observe(screen);
      screen.addEventListener("resize", () => this.#fit());
      screen.addEventListener("loadedmetadata", () => this.#restoreMirror());
    }
    this.#mirror.addEventListener("change", () => {
      store(this.#mirrorName, this.#mirror.checked);
      this.#applyMirror();
    });
  }

  /** Shows the canvas for one of the service's streams, and the video for any other source. */
  use({ stream, file, deviceId }) {
    this.#screen = element(stream ? "preview" : "camera");
    this.#mirrorName = `mirror/${stream ? `camera/${stream}` : file ? "file" : (deviceId ?? "")}`;
    for (const each of this.#screens) each.hidden = each !== this.#screen;
    this.#restoreMirror();
  }

  /** Puts a child of the layer over a box or a point, and keeps it there. */
  place(child, where) {
    place(child, where, this.#mirror.checked);
    this.#placed.set(child, where);
  }

  /** Returns the point of the frame under the pointer, or the nearest one. */
  under({ clientX, clientY }) {
    const { left, top, width, height } = this.layer.getBoundingClientRect();
    const [x, y] = [(clientX - left) / width, (clientY - top) / height].map((v) => Math.min(Math.max(v, 0), 1));
    return { x: this.#mirror.checked ? 1 - x : x, y };
  }

  #fit() {
    const { clientWidth, clientHeight, width, height, videoWidth = width, videoHeight = height } = this.#screen;
    const scale = Math.min(clientWidth / videoWidth, clientHeight / videoHeight);
    this.layer.style.width = `${videoWidth * scale || 0}px`;
    this.layer.style.height = `${videoHeight * scale || 0}px`;
  }

  /** A camera that faces the user is mirrored, unless the user has chosen otherwise. */
  #restoreMirror() {
    const facesUser = this.#screen.srcObject?.getVideoTracks()[0].getSettings().facingMode === "user";
    this.#mirror.checked = load(this.#mirrorName, facesUser);
    this.#applyMirror();
  }

  #applyMirror() {
    this.#screen.classList.toggle("mirrored", this.#mirror.checked);
    for (const child of this.layer.querySelectorAll("*")) {
      if (this.#placed.has(child)) this.place(child, this.#placed.get(child));
    }
  }
}
