// Runs the steps off the page's thread, which compiling a kernel would freeze.

import { sample, side, titles } from "./cubeconv_web.js";
import { openGpu } from "./gpu.js";

let opened;

/** @param {{ number: number, pixels: Uint8Array } | undefined} step */
async function answer(step) {
  const { gpu, name } = await (opened ??= openGpu());
  if (!step) return { name, side: side(), titles: titles(), sample: sample() };
  const panel = await gpu.step(step.number, step.pixels);
  const { pixels, plan, milliseconds } = panel;
  panel.free();
  return { pixels, plan, milliseconds };
}

onmessage = async ({ data: { id, step } }) => {
  const reply = await answer(step).catch((error) => ({ error: error.message || String(error) }));
  postMessage({ id, ...reply });
};
