// Where the camera's picture is on the page. Results count in fractions of the frame, which is never mirrored.

export class Picture {
  /** Covers the picture exactly, without the bars beside it. */
  layer = document.querySelector("#picture");
  #video = document.querySelector("#camera");
  #mirror = document.querySelector("#mirror");
  #placed = new WeakMap();

  constructor() {
    new ResizeObserver(() => this.#fit()).observe(this.#video);
    this.#video.addEventListener("resize", () => this.#fit());
    this.#video.addEventListener("loadedmetadata", () => {
      this.#mirror.checked = this.#video.srcObject.getVideoTracks()[0].getSettings().facingMode === "user";
      this.#turn();
    });
    this.#mirror.addEventListener("change", () => this.#turn());
  }

  /** Puts a child of the layer over a box or a point, and keeps it there. */
  place(element, place) {
    const { x, y, x_min = x, y_min = y, x_max = x, y_max = y } = place;
    const left = this.#mirror.checked ? 1 - x_max : x_min;
    const sides = { left, top: y_min, width: x_max - x_min, height: y_max - y_min };
    for (const [side, fraction] of Object.entries(sides)) element.style[side] = `${100 * fraction}%`;
    element.classList.toggle("at-top", y_min < 0.08);
    element.classList.toggle("at-right", left > 0.7);
    this.#placed.set(element, place);
  }

  /** The point of the frame under the pointer, or the nearest one. */
  under({ clientX, clientY }) {
    const { left, top, width, height } = this.layer.getBoundingClientRect();
    const [x, y] = [(clientX - left) / width, (clientY - top) / height].map((v) => Math.min(Math.max(v, 0), 1));
    return { x: this.#mirror.checked ? 1 - x : x, y };
  }

  #fit() {
    const { clientWidth, clientHeight, videoWidth, videoHeight } = this.#video;
    const scale = Math.min(clientWidth / videoWidth, clientHeight / videoHeight);
    this.layer.style.width = `${videoWidth * scale || 0}px`;
    this.layer.style.height = `${videoHeight * scale || 0}px`;
  }

  #turn() {
    this.#video.classList.toggle("mirrored", this.#mirror.checked);
    for (const element of this.layer.querySelectorAll("*")) {
      if (this.#placed.has(element)) this.place(element, this.#placed.get(element));
    }
  }
}
