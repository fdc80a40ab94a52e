// The dialog that shares a camera's live view: it gives the addresses to copy, and revokes them.

import { make, quietButton, setText } from "../common/dom.js";
import { request } from "../service/api.js";
import { showFailure } from "../service/errors.js";

const ADDRESSES = [
  ["A page, for a link or a dashboard", ({ embed }) => embed],
  ["HTML for your own site", ({ embed }) => make("iframe", { src: embed, width: 640, height: 360, title: "Live camera" }).outerHTML],
  ["Video (MJPEG), for OBS or Home Assistant", ({ overlay }) => overlay],
  ["The newest picture, without answers", ({ snapshot }) => snapshot],
];
const ONLY_HERE = "These addresses work only on this machine. For others, open this page by its address on the network, or set public_url.";

export async function showShare(id, name) {
  const path = `streams/${id}/share`;
  const addresses = make("div", { className: "addresses" });
  const note = make("p", { className: "question", role: "status" });
  const trouble = make("p", { className: "trouble", role: "alert" });
  const stop = quietButton("Stop sharing", async () => {
    const error = await request(path, "DELETE").catch((failure) => failure);
    if (error instanceof Error && error.status !== 404) showFailure(trouble, error, "It may still be shared.");
    else dialog.close();
  });
  const dialog = make(
    "dialog",
    { id: "share", className: "panel", ariaLabel: `Share ${name}`, onclose: () => dialog.remove() },
    make("h2", {}, `Share ${name}`),
    make("p", {}, "Anyone with one of these addresses sees this camera and its answers, without a key, until you stop sharing."),
    addresses,
    note,
    trouble,
    make("div", { className: "row" }, make("button", { onclick: () => dialog.close() }, "Done"), stop),
  );
  document.body.append(dialog);
  dialog.showModal();

  const links = await request(path, "POST").catch((error) => showFailure(trouble, error, "There are no addresses."));
  if (!links) return;
  addresses.append(...ADDRESSES.map(([label, textOf]) => addressRow(label, textOf(links), note)));
  if (/^(localhost|127\..*|\[::1\])$/.test(new URL(links.embed).hostname)) addresses.append(make("p", { className: "warning" }, ONLY_HERE));
}

function addressRow(label, value, note) {
  const field = make("input", { value, readOnly: true, onfocus: () => field.select() });

  async function copy() {
    field.select();
    // A page on plain HTTP has no `clipboard`.
    const isCopied = await (navigator.clipboard?.writeText(value).then(() => true, () => false) ?? document.execCommand("copy"));
    setText(note, isCopied ? `Copied: ${label}.` : "The browser does not let this page copy. The address is selected for you.");
  }

  return make("div", {}, make("label", { className: "field" }, label, field), quietButton("Copy", copy, { ariaLabel: `Copy: ${label}` }));
}
