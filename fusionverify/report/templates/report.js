"use strict";

const byId = (id) => document.getElementById(id);
const repros = JSON.parse(byId("repros").textContent);

function matches(finding) {
  const group = finding.closest(".group");
  const [target, harm, status, search] = ["target", "class", "status", "search"].map((id) => byId(id).value);
  return (
    (!target || finding.dataset.target === target) &&
    (!harm || group.dataset.class === harm) &&
    (!status || finding.dataset.status === status) &&
    (group.querySelector("h3").textContent + finding.querySelector("summary").textContent + finding.dataset.id)
      .toLowerCase()
      .includes(search.trim().toLowerCase())
  );
}

function filter() {
  const findings = document.querySelectorAll(".finding");
  for (const finding of findings) finding.hidden = !matches(finding);
  let shown = 0;
  for (const group of document.querySelectorAll(".group")) {
    const count = group.querySelectorAll(".finding:not([hidden])").length;
    group.querySelector(".count").textContent = count;
    group.hidden = count === 0;
    // The others stand in for a first finding that a filter has hidden.
    const others = group.querySelector(".others");
    if (others) {
      others.hidden = !others.querySelector(".finding:not([hidden])");
      others.open = group.querySelector(".finding").hidden;
    }
    shown += count;
  }
  byId("shown").textContent = `${shown} of ${findings.length}`;
  byId("none").hidden = shown > 0;
}

function script(repro) {
  const ranges = repros.scripts[repro.dataset.number];
  return ranges.flatMap(([start, stop]) => repros.lines.slice(start, stop)).join("\n");
}

function fill(repro) {
  const listing = repro.querySelector("pre");
  listing.textContent ||= script(repro);
  return listing;
}

// A page served over plain HTTP has no clipboard API.
function copyBySelection(repro) {
  repro.querySelector("details").open = true;
  getSelection().selectAllChildren(fill(repro));
  return document.execCommand("copy");
}

async function copy(repro, button) {
  try {
    await navigator.clipboard.writeText(script(repro));
    button.textContent = "Copied";
  } catch {
    button.textContent = copyBySelection(repro) ? "Copied" : "Selected: copy it with the keyboard";
  }
}

for (const repro of document.querySelectorAll(".repro")) {
  const button = repro.querySelector("button");
  const label = button.textContent;
  button.addEventListener("click", () => copy(repro, button));
  button.addEventListener("blur", () => (button.textContent = label));
  repro.querySelector("details").addEventListener("toggle", () => fill(repro));
}

if (byId("findings")) {
  document.querySelector(".filters").addEventListener("input", filter);
  // The browser restores the controls on a reload.
  addEventListener("pageshow", filter);
}
