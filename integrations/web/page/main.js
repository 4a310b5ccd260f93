// The page: takes a picture, has the worker run each step on it, and shows the results.

import { middleOf } from "./picture.js";
import { PATIENCE_MS, Runner } from "./runner.js";

const element = (id) => document.getElementById(id);
const runner = new Runner();
/** How many pictures have been chosen. */
let choices = 0;
/** The steps' panels for the picture on the page. */
let shown;
/** A step cannot be interrupted, so a picture waits for the one that is running. */
let queue = Promise.resolve();

function complain(problem) {
  element("problem").textContent = problem;
  element("problem").hidden = !problem;
  element("problem").scrollIntoView({ block: "nearest" });
}

function addPanel(title, side) {
  const panel = element("panel").content.firstElementChild.cloneNode(true);
  panel.querySelector("h2").textContent = title;
  Object.assign(panel.querySelector("canvas"), { width: side, height: side, ariaLabel: title });
  element("panels").append(panel);
  return panel;
}

function paint(panel, pixels) {
  const canvas = panel.querySelector("canvas");
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), canvas.width), 0, 0);
}

function showResult(panel, { error, pixels, plan, milliseconds }) {
  panel.className = error ? "failed" : "matches";
  panel.querySelector(".verdict").textContent = error
    ? `Failed: ${error}`
    : `Matches the reference. ${milliseconds.toFixed(2)} ms a call.`;
  if (error) return;
  paint(panel, pixels);
  panel.querySelector(".plan").textContent = plan;
  panel.querySelector("details").hidden = false;
}

/** It stops as soon as a newer picture is on the page. */
async function runSteps(panels, pixels) {
  for (const [number, panel] of panels.entries()) {
    if (panels !== shown) return;
    element("status").textContent = `Compiling and running step ${number + 1} of ${panels.length}…`;
    element("progress").value = number;
    const result = await runner.step(number, pixels);
    if (panels !== shown) return;
    showResult(panel, result);
    if (result.isSilent) complain(result.error);
  }
  const matched = panels.filter((panel) => panel.className === "matches").length;
  element("status").textContent = `${matched} of ${panels.length} results match the reference.`;
  element("progress").hidden = true;
}

function show({ titles, side }, name, { pixels, isCropped }) {
  element("panels").replaceChildren();
  const original = addPanel(name, side);
  paint(original, pixels);
  if (isCropped) original.querySelector(".verdict").textContent = "Cropped to its middle.";
  const panels = (shown = titles.map((title) => addPanel(title, side)));
  element("status").textContent = `“${name}” is next…`;
  Object.assign(element("progress"), { max: panels.length, value: 0, hidden: false });
  queue = queue.then(() => runSteps(panels, pixels));
}

async function open() {
  // A slow download may yet arrive, so it is not given up.
  const slow = "The page is slow to start. Check your connection, then wait or reload the page.";
  const timer = setTimeout(complain, PATIENCE_MS, slow);
  const demo = await runner.open();
  clearTimeout(timer);
  complain(demo.error ?? "");
  if (demo.error) {
    for (const id of ["drop", "status", "progress"]) element(id).hidden = true;
  } else {
    Object.assign(element("adapter"), { textContent: `Adapter: ${demo.name}`, hidden: false });
    show(demo, "A sample picture", { pixels: demo.sample });
  }
  return demo;
}

const opened = open();

async function take(file) {
  if (!file) return;
  const choice = ++choices;
  if (!shown) element("status").textContent = `Loading… “${file.name}” is next.`;
  const demo = await opened;
  if (demo.error) return;
  const picture = await middleOf(file, demo.side).catch(() => undefined);
  // A large picture can take longer to open than one that was chosen after it.
  if (choice !== choices) return;
  if (picture) {
    complain("");
    show(demo, file.name, picture);
  } else {
    complain(`“${file.name}” is not a picture that this browser can open. Try a PNG or a JPEG.`);
  }
}

element("file").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  take(event.dataTransfer.files[0]);
};
