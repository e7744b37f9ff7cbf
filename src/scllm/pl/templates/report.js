"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const table = one("#clusters");
const rows = [...table.tBodies];
const texts = rows.map((row) => all(".text", row).map((part) => part.textContent).join("\n"));
const marks = all("#map [data-row]");
const labels = all("#labels button");
const details = all("details");
let chosenLabel = null;

function filter() {
  // Matches start at a word, so that "T cell" does not find "mast cell".
  const phrase = one("#search").value.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = new RegExp((/^\w/.test(phrase) ? "\\b" : "") + phrase.replace(/\s+/g, " +"), "i");
  const onlyReview = one("#review").checked;
  rows.forEach((row, i) => {
    row.hidden =
      !pattern.test(texts[i]) ||
      (onlyReview && !("review" in row.dataset)) ||
      (chosenLabel !== null && row.dataset.label !== chosenLabel);
  });
  for (const mark of marks) mark.classList.toggle("dim", rows[mark.dataset.row].hidden);
  for (const button of labels) button.setAttribute("aria-pressed", button.value === chosenLabel);
  const shown = rows.filter((row) => !row.hidden).length;
  const note = chosenLabel === null ? "" : `, labelled ${chosenLabel}`;
  one("#count").textContent = shown < rows.length ? `${shown} of ${rows.length} clusters${note}` : "";
}

function sort(button) {
  const heading = button.parentElement;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("[aria-sort]")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = "numeric" in button.dataset ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  // Empty values come last in either direction.
  const sorted = [...rows].sort((first, second) => {
    const [a, b] = [first.dataset[button.value], second.dataset[button.value]];
    return a === "" || b === "" ? (a === "") - (b === "") : sign * compare(a, b);
  });
  table.append(...sorted);
}

function reveal(row) {
  if (row.hidden) {
    one("#search").value = "";
    one("#review").checked = false;
    chosenLabel = null;
    filter();
  }
  row.querySelector("details").open = true;
  row.scrollIntoView();
}

one("#controls").hidden = false;
one("#search").addEventListener("input", filter);
one("#review").addEventListener("change", filter);
one("#expand").addEventListener("click", ({ target }) => {
  const open = target.classList.toggle("opened");
  for (const part of details) part.open = open;
  target.textContent = open ? "Close all" : "Open all";
});
for (const button of all("thead button")) button.addEventListener("click", () => sort(button));
for (const mark of marks) mark.addEventListener("click", () => reveal(rows[mark.dataset.row]));
for (const button of labels) {
  button.addEventListener("click", () => {
    chosenLabel = chosenLabel === button.value ? null : button.value;
    filter();
  });
}

// Paper cannot be clicked, so every reason is printed.
let closed = [];
addEventListener("beforeprint", () => {
  closed = details.filter((part) => !part.open);
  for (const part of closed) part.open = true;
});
addEventListener("afterprint", () => {
  for (const part of closed) part.open = false;
});
