// Shows one stream's overlay, whose JPEGs come on a WebSocket at this page's own address. It reconnects by itself.

const RECONNECT_MS = 2000;
const SILENCE_MS = 8000; // the service sends four pictures a second, even of a camera that is away
const canvas = document.querySelector("canvas");
const notice = document.querySelector("p");

/** Shows a text in place of the picture, or with "" the picture. */
function say(text) {
  canvas.hidden = Boolean(text);
  if (notice.textContent !== text) notice.textContent = text;
}

function connect() {
  const socket = new WebSocket(location.href.replace(/^http/, "ws").replace(/#.*/, ""));
  let silence = setTimeout(giveUp, SILENCE_MS);
  let isDrawing = false;

  function giveUp({ wasClean, code } = {}) {
    clearTimeout(silence);
    socket.onmessage = socket.onclose = null;
    socket.close();
    const hasEnded = wasClean && code === 1000; // the camera has been removed, or is no longer shared
    say(hasEnded ? "This view has ended." : "No contact. Trying again…");
    if (!hasEnded) setTimeout(connect, RECONNECT_MS);
  }

  socket.onclose = giveUp;
  socket.onmessage = async ({ data }) => {
    clearTimeout(silence);
    silence = setTimeout(giveUp, SILENCE_MS);
    if (isDrawing) return;
    isDrawing = true;
    const image = await createImageBitmap(data).finally(() => (isDrawing = false));
    if (socket.onmessage) {
      Object.assign(canvas, { width: image.width, height: image.height });
      canvas.getContext("2d").drawImage(image, 0, 0);
      say("");
    }
    image.close();
  };
}

connect();
