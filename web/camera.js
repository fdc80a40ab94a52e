// The webcam: opening it, saying why it does not open, and taking JPEG pictures from it.

const JPEG_QUALITY = 0.85;
const ADVICE = {
  NotAllowedError: "The camera is blocked. Allow it in this site's settings, beside the address.",
  NotFoundError: "No camera was found. Connect one.",
  NotReadableError: "The camera cannot start. Another program may be using it.",
};

export class Camera {
  #video = document.querySelector("#camera");
  #notice = document.querySelector("#camera-notice");
  #retry = document.querySelector("#camera-retry");
  #canvas = document.createElement("canvas");

  constructor() {
    this.#retry.addEventListener("click", () => this.open());
  }

  get track() {
    return this.#video.srcObject?.getVideoTracks()[0];
  }

  async open() {
    if (!navigator.mediaDevices) {
      this.#explain("Browsers give a camera only to localhost or HTTPS. Start the service with --lan.");
      return;
    }
    try {
      const video = { width: 1280, height: 720, facingMode: "environment" }; // wishes, not demands
      const stream = await navigator.mediaDevices.getUserMedia({ video });
      stream.getVideoTracks()[0].addEventListener("ended", () => this.#explain("The camera has stopped."));
      this.#video.srcObject = stream;
      this.#notice.hidden = true;
    } catch (error) {
      this.#explain(ADVICE[error.name] ?? `The camera cannot be opened: ${error.message}`);
    }
  }

  #explain(text) {
    this.#video.srcObject = null;
    document.querySelector("#camera-text").textContent = text;
    this.#notice.hidden = this.#retry.hidden = false;
  }

  /** Calls back for each new picture, and not while the tab is hidden. */
  onEachFrame(callback) {
    const again = () => {
      this.#video.requestVideoFrameCallback(again);
      callback();
    };
    this.#video.requestVideoFrameCallback(again);
  }

  /** The present picture, with its shorter side no longer than the `side` that the model sees. */
  takeJpeg(side) {
    const { videoWidth, videoHeight } = this.#video;
    const scale = Math.min(1, side / Math.min(videoWidth, videoHeight));
    const width = (this.#canvas.width = Math.round(videoWidth * scale));
    const height = (this.#canvas.height = Math.round(videoHeight * scale));
    const context = this.#canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(this.#video, 0, 0, width, height);
    return new Promise((resolve) => this.#canvas.toBlob(resolve, "image/jpeg", JPEG_QUALITY));
  }
}
