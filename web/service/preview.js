// A stream's live pictures, on a canvas.

import { Socket } from "./socket.js";

export function showPreview(id, canvas, signal) {
  let isLive = false;
  let isDrawing = false;

  function setLive(live) {
    isLive = live;
    if (!live) canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height); // or it would pass as new
  }

  async function draw(jpeg) {
    isDrawing = true;
    const picture = await createImageBitmap(jpeg).finally(() => (isDrawing = false));
    if (isLive && !signal.aborted) {
      if (canvas.width !== picture.width || canvas.height !== picture.height) {
        Object.assign(canvas, { width: picture.width, height: picture.height });
        canvas.dispatchEvent(new Event("resize"));
      }
      canvas.getContext("2d").drawImage(picture, 0, 0);
    }
    picture.close();
  }

  setLive(false);
  new Socket(`${id}/preview`, signal, {
    onClose: () => setLive(false),
    onMessage: (message) => {
      if (message.type === "status") setLive(message.state === "live");
      else if (message instanceof Blob && !isDrawing) draw(message);
    },
  });
}
