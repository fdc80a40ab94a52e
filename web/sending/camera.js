// Opens the webcam or a video file, explains any failure to open, and takes JPEG images from it.

import { element, setText } from "../common/dom.js";

const JPEG_QUALITY = 0.85;
const ADVICE = {
  NotAllowedError: "The camera is blocked. Allow it in this site's settings, beside the address.",
  NotFoundError: "No camera was found. Connect one, or try a video file.",
  OverconstrainedError: "That camera is gone. Choose another.",
  NotReadableError: "The camera cannot start. Another program may be using it.",
};

/** Shows a notice in the video's place. Null hides it. */
export function explain(text, { offersHelp = false } = {}) {
  setText(element("camera-text"), text ?? "");
  element("camera-notice").hidden = !text;
  element("camera-help").hidden = !offersHelp;
}

export class Camera {
  #video = element("camera");
  #canvas = document.createElement("canvas");
  #signal;

  /** Starts the source, which has a `file`, a `deviceId` or neither. */
  constructor({ file, deviceId }, signal) {
    this.#signal = signal;
    this.isFile = Boolean(file);
    signal.addEventListener("abort", () => this.#release());
    if (file) this.#play(file);
    else this.#open(deviceId);
  }

  get track() {
    return this.#video.srcObject?.getVideoTracks()[0];
  }

  get hasFrame() {
    return this.#video.videoWidth > 0;
  }

  async #open(deviceId) {
    if (!navigator.mediaDevices) {
      this.#fail("Browsers give a camera only to localhost or HTTPS. Start the service with --lan.");
      return;
    }
    explain("Allow the camera to begin. Its pictures go only to this service and the models that you ask.", { offersHelp: true });
    try {
      const which = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
      const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, ...which } });
      const [track] = stream.getVideoTracks();
      if (this.#signal.aborted) return track.stop();
      track.addEventListener("ended", () => this.#fail("The camera has stopped."));
      this.#video.srcObject = stream;
      explain(null);
    } catch (error) {
      this.#fail(ADVICE[error.name] ?? `The camera cannot be opened: ${error.message}`);
    }
  }

  #play(file) {
    const fail = () => this.#fail(`This browser finds no video that it can play in ${file.name}. Try MP4 or WebM.`);
    this.#video.addEventListener("error", fail, { signal: this.#signal });
    this.#video.addEventListener("loadedmetadata", () => this.hasFrame || fail(), { signal: this.#signal });
    this.#video.src = URL.createObjectURL(file);
    explain(null);
  }

  #fail(text) {
    if (this.#signal.aborted) return;
    this.#release();
    explain(text, { offersHelp: true });
  }

  #release() {
    this.track?.stop();
    URL.revokeObjectURL(this.#video.src);
    this.#video.removeAttribute("src");
    this.#video.srcObject = null;
  }

  /** Calls back for each new frame, except while the tab is hidden. */
  onEachFrame(callback) {
    const again = () => {
      if (this.#signal.aborted) return;
      this.#video.requestVideoFrameCallback(again);
      callback();
    };
    // Chromium shows a black frame before a camera's first, and the first answer would be about that.
    this.#video.requestVideoFrameCallback(this.isFile ? again : () => this.#video.requestVideoFrameCallback(again));
  }

  /** Returns the present frame as a JPEG, with its shorter side no longer than the `side` that the model sees. */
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
