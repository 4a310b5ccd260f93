// Opening the GPU, for the page's worker and for the case runner.

import load, { Gpu } from "./cubeconv_web.js";

/** @returns {string} */
function whyNoAdapter() {
  if (!isSecureContext) {
    return "WebGPU needs a page that is served by HTTPS or from this machine. Open it that way.";
  }
  if (!navigator.gpu) {
    return "This browser offers no WebGPU. Try a recent Chrome, Edge, Firefox or Safari.";
  }
  return (
    "This browser has WebGPU, but found no GPU that it may use. Turn on hardware acceleration in " +
    "its settings, or update your graphics driver."
  );
}

/** The GPU and its adapter's name. It throws an error that a visitor can act on. */
export async function openGpu() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error(whyNoAdapter());
  const { description, vendor, architecture, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed";
  await load().catch(({ message }) => {
    throw new Error(
      `The operators did not load. Check your connection, and reload the page. (${message})`,
    );
  });
  return { gpu: await Gpu.open(), name: isFallbackAdapter ? `${name} (software, not a GPU)` : name };
}
