// Finds and makes elements. Text from users and models becomes text nodes, never markup.

export const element = (id) => document.getElementById(id);

/** Returns a new element. Children that are false or empty are left out. */
export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Sets a node's text only if it differs, because a screen reader speaks every change. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Sets a select's options. It does nothing if they are the same, since a change would close its open list. */
export function setOptions(select, options) {
  const wanted = make("select", {}, ...options);
  if (wanted.innerHTML !== select.innerHTML) select.replaceChildren(...options);
}

/** Shows `note` under a form's field and marks that field as invalid. Without a field, `note` goes to the form's end. */
export function markField(form, name, note) {
  const field = [...form.elements].find((each) => each.name === name && !each.disabled);
  for (const each of form.elements) {
    each.ariaInvalid = each === field ? "true" : null;
    if (each === field) each.setAttribute("aria-describedby", note.id);
    else each.removeAttribute("aria-describedby");
  }
  const before = field && (field.closest(".fields") ?? field.closest("label") ?? field);
  if (!before && form.lastElementChild !== note) form.append(note);
  if (before && before.nextElementSibling !== note) {
    before.after(note);
    field.closest("details")?.setAttribute("open", "");
  }
}

/** Returns a small button. */
export const quietButton = (text, onclick, properties = {}) => make("button", { type: "button", className: "quiet", onclick, ...properties }, text);

/** Sets `parent`'s children. Those that it already has are not moved, so they keep their focus and their images. */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at]));
}

/** Returns a Map from each item's key to its part of the page. It reuses those in `former`, and makes the rest with `makePart`. */
export function keptParts(former, items, keyOf, makePart) {
  return new Map(items.map((item) => [keyOf(item), former.get(keyOf(item)) ?? makePart(item)]));
}
