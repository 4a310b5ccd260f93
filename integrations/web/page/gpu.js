// Opening the GPU, for the page's worker and for the case runner.

import load, { Gpu } from "./cubeconv_web.js";

/** The GPU and its adapter's name. It throws an error that a visitor can act on. */
export async function openGpu() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error(
      "This browser offers no WebGPU, so the operators cannot run here. Try a recent Chrome, " +
        "Edge, Firefox or Safari, on a page that is served by HTTPS or from this machine.",
    );
  }
  const { description, vendor, architecture, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed";
  await load();
  return { gpu: await Gpu.open(), name: isFallbackAdapter ? `${name} (software, not a GPU)` : name };
}
