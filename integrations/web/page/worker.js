// Runs the steps off the page's thread, which compiling a kernel would freeze.

import { sample, side, titles } from "./cubeconv_web.js";
import { openGpu } from "./gpu.js";

try {
  const { gpu, name } = await openGpu();
  onmessage = async ({ data: { number, pixels } }) => {
    try {
      const panel = await gpu.step(number, pixels);
      postMessage({ pixels: panel.pixels, plan: panel.plan, milliseconds: panel.milliseconds });
      panel.free();
    } catch (error) {
      postMessage({ error: error.message });
    }
  };
  postMessage({ name, side: side(), titles: titles(), sample: sample() });
} catch (error) {
  postMessage({ error: error.message });
}
