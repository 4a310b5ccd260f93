// The page: takes a picture, has the worker run each step on it, and shows the results.

const element = (id) => document.getElementById(id);
const worker = new Worker("worker.js", { type: "module" });

/** The worker's next message. */
function answer() {
  return new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => resolve({ error: message ?? "The page's code did not load." });
  });
}

function complain(problem) {
  element("problem").textContent = problem;
  element("problem").hidden = !problem;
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

async function runSteps({ titles, side }, name, pixels) {
  element("panels").replaceChildren();
  paint(addPanel(name, side), pixels);
  const panels = titles.map((title) => addPanel(title, side));
  for (const [number, panel] of panels.entries()) {
    element("status").textContent = `Compiling and running step ${number + 1} of ${panels.length}…`;
    Object.assign(element("progress"), { max: panels.length, value: number, hidden: false });
    worker.postMessage({ number, pixels });
    showResult(panel, await answer());
  }
  const matched = panels.filter((panel) => panel.className === "matches").length;
  element("status").textContent = `${matched} of ${panels.length} results match the reference.`;
  element("progress").hidden = true;
}

/** The RGBA pixels of the square in the middle of a picture, on white. */
async function pixelsOf(file, side) {
  const picture = await createImageBitmap(file);
  const context = new OffscreenCanvas(side, side).getContext("2d");
  const scale = side / Math.min(picture.width, picture.height);
  const [width, height] = [picture.width * scale, picture.height * scale];
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, side, side);
  context.drawImage(picture, (side - width) / 2, (side - height) / 2, width, height);
  return new Uint8Array(context.getImageData(0, 0, side, side).data.buffer);
}

const opened = answer();
// The worker takes one step at a time, so each picture waits for the one before.
let queue = opened.then((demo) => {
  if (demo.error) {
    complain(demo.error);
    for (const id of ["drop", "status", "progress"]) element(id).hidden = true;
    return;
  }
  Object.assign(element("adapter"), { textContent: `Adapter: ${demo.name}`, hidden: false });
  return runSteps(demo, "A sample picture", demo.sample);
});

async function take(file) {
  const demo = await opened;
  if (!file || demo.error) return;
  try {
    const pixels = await pixelsOf(file, demo.side);
    complain("");
    queue = queue.then(() => runSteps(demo, file.name, pixels));
  } catch {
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
