// The form under the picture, as a query.

const TYPING_PAUSE_MS = 600;

/** Calls back now, and whenever the query changes; with null while it is empty. Returns a setter of its crop. */
export function followQuestion(onChange) {
  const form = document.querySelector("#query");
  const { kind, question } = form.elements;
  const prompts = { ask: "What is in this image?", yes_no: "Is there a person in this image?" };
  prompts.detect = prompts.point = "person";
  const hints = { caption: "A caption needs no question", detect: "Name an object", point: "Name an object" };
  let crop;
  let shown;
  let edits = 0;
  let typing;

  function apply() {
    clearTimeout(typing);
    const query = { kind: kind.value, prompt: prompts[kind.value]?.trim(), crop };
    if (JSON.stringify(query) === shown) return;
    shown = JSON.stringify(query);
    // A new id for each edit tells answers to the last question, still on their way, from this one's.
    onChange(query.prompt === "" ? null : { id: `q${edits++}`, ...query });
  }

  function showKind() {
    question.disabled = kind.value === "caption";
    question.placeholder = hints[kind.value] ?? "Ask about the picture";
    question.value = prompts[kind.value] ?? "";
    apply();
  }

  question.addEventListener("input", () => {
    prompts[kind.value] = question.value;
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_PAUSE_MS);
  });
  form.querySelector("fieldset").addEventListener("change", showKind);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  showKind();
  return (newCrop) => {
    crop = newCrop;
    apply();
  };
}
