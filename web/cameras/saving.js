// Converts between a camera and its form's values, and saves them. Only the service parses addresses.

import { idFrom, nameOf } from "../common/words.js";
import { FieldError, NEW_RULE } from "../questions/fields.js";
import { request, withFreshStream } from "../service/api.js";

const BLANK = { label: "", source: "", username: "", password: "", forget: false, verify_tls: "null", rotate: "0", remember: false, question: "Is there a person in this image?" };
const LOGIN = ["source", "username", "password", "forget"];
const SHARED = { label: "name", source: "address", username: "username", verify_tls: "certificate check", rotate: "rotation" };

/** Someone else has changed a field that is being saved. `stream` is the camera as it is now. */
export class Conflict extends FieldError {
  constructor(field, stream) {
    const value = ["verify_tls", "rotate"].includes(field) ? "" : `, to “${valuesOf(stream)[field]}”`;
    super(field, `The ${SHARED[field]} was changed elsewhere meanwhile${value}. Save again to go on with what is typed here, or close to keep that change.`);
    this.stream = stream;
  }
}

export function valuesOf(stream) {
  if (!stream) return BLANK;
  const { source, username, verify_tls = null, rotate } = stream;
  return { ...BLANK, label: nameOf(stream), source: source ?? "", username: username ?? "", verify_tls: String(verify_tls), rotate: String(rotate), remember: stream.remember };
}

/** Returns a new random id. A removed camera's alerts stay under its id, so an id must not be used twice. */
export function newCameraId(values) {
  const ending = [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => (byte % 36).toString(36)).join("");
  return `${idFrom(values.label, [], "camera")}-${ending}`;
}

export function addCamera(id, values) {
  const prompt = values.question.trim();
  const queries = prompt ? [{ id: idFrom(prompt, [], "yes_no"), kind: "yes_no", prompt, alert: { ...NEW_RULE, for_s: 1 } }] : [];
  const edited = Object.keys(values).filter((name) => values[name] !== BLANK[name]);
  return request(`streams/${id}`, "PUT", { ...written(values, ["label", "source", ...edited]), change_gate: true, queries });
}

/** Saves the edited fields and no others. `before` has the values that the user saw when editing them. */
export function changeCamera(id, edits, before) {
  return withFreshStream(id, (stream, ifUnchanged) => {
    const [present, edited] = [valuesOf(stream), Object.keys(edits)];
    const reliedOn = "password" in edits ? [...edited, "source"] : edited; // a password is meant for one host
    const clash = reliedOn.find((name) => name in SHARED && ![before[name], edits[name]].includes(present[name]));
    if (clash) throw new Conflict(clash, stream);
    return request(`streams/${id}`, "PUT", written({ ...present, ...edits }, edited), ifUnchanged);
  });
}

/** Returns the stream's fields for the named values. */
function written(values, names) {
  const name = values.label.trim();
  if (!name) throw new FieldError("label", "Give the camera a name.");
  return {
    ...(names.includes("label") && { name }),
    ...(names.includes("rotate") && { rotate: Number(values.rotate) }),
    ...(names.includes("remember") && { remember: values.remember }),
    ...(names.includes("verify_tls") && { verify_tls: JSON.parse(values.verify_tls) }),
    ...(LOGIN.some((each) => names.includes(each)) && { source: addressIn(values), ...loginIn(values, names) }),
  };
}

function addressIn(values) {
  const typed = values.source.trim();
  if (!typed || /^file:/i.test(typed)) throw new FieldError("source", "Give the camera's address, such as rtsp://192.168.1.20:554/stream1.");
  return /^[a-z][a-z\d+]*:\/\//i.test(typed) ? typed : `rtsp://${typed}`;
}

function loginIn({ username, password, forget }, names) {
  if (forget || (names.includes("username") && !username && !password)) return { username: "", password: "" };
  return { username: password || names.includes("username") ? username : undefined, password: password || undefined };
}
