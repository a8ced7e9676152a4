// A view's title, and the form for its filter and radius.

import { counted, h } from "./dom.js";
import { go } from "./place.js";

export const heading = (title, summary) =>
  h("div.heading", h("h1", { tabIndex: -1 }, title), summary);

export const summary = (text) => h("p.summary", { role: "status" }, text);

export const describe = ({ count, bits, model }) =>
  [counted(count, "item"), `${bits} bits`, model || "codes only"].join(" · ");

/** `radius` is what an empty radius means. Without it, there is only the filter. */
export function conditions({ place, collection }, { radius, submit = go, label = "Apply" } = {}) {
  const names = collection.attribute_names;
  const filterInput = h("input", {
    id: "filter",
    type: "text",
    value: place.filter,
    placeholder: example(names),
    title: names.length ? `Attributes: ${names.slice(0, 50).join(", ")}` : "",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: false,
  });
  const radiusInput = h("input", {
    id: "radius",
    type: "number",
    min: 0,
    max: collection.bits,
    value: place.radius,
    placeholder: radius ?? "",
    title: "The most bits that may differ",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const bits = radiusInput.value && String(radiusInput.valueAsNumber);
    submit({ ...place, filter: filterInput.value.trim(), radius: bits });
  };
  return h(
    "form.conditions",
    { onsubmit },
    h("label.field.wide", h("span", "Filter"), filterInput),
    radius && h("label.field", h("span", "Radius"), radiusInput),
    h(`button.button.${submit === go ? "plain" : "primary"}`, { id: "apply" }, label),
  );
}

function example(names) {
  if (names.length === 0) return "No attributes to filter by";
  if (names.includes("bytes")) return "e.g. bytes > 100000";
  const name = /^[a-z_]\w*$/i.test(names[0]) ? names[0] : JSON.stringify(names[0]);
  return `e.g. ${name} = …`;
}
