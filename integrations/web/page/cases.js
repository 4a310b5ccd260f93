// Runs the case file that `cargo xtask run --runtime browser` serves, and sends the results back.

import { openGpu } from "./gpu.js";

const post = (path, body) => fetch(path, { method: "POST", body });
onerror = (message) => post("/failure", message);

try {
  const { gpu, name } = await openGpu();
  const cases = new Uint8Array(await (await fetch("/cases")).arrayBuffer());
  const settings = await (await fetch("/settings")).text();
  const results = await gpu.run_cases(cases, settings, () => post("/progress"));
  await post("/results", results.file);
  await post("/summary", `${results.summary}\nThe adapter is ${name}.`);
} catch (error) {
  await post("/failure", error.message);
}
