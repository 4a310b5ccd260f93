// Stands in for the WebAssembly. The test puts `FAULTS` before this: what goes wrong with loading,
// and with each step on the sample picture, which is black. Every other step returns its picture.

const SIDE = 32;
const test = new BroadcastChannel("stand-in");
const released = new Promise((resolve) => (test.onmessage = resolve));
const never = new Promise(() => {});

const BEHAVIOURS = {
  waits: () => released,
  hangs: () => never,
  throws: () => Promise.reject(new Error("element 7 differs")),
  // As a panic does: its hook reports the message, its trap follows, and the promise never settles.
  panics() {
    reportError("panicked at steps.rs");
    setTimeout(() => reportError(new WebAssembly.RuntimeError("unreachable")));
    return never;
  },
  strays: () => postMessage({ id: -1, error: "a reply to another request" }),
};

export default async function load() {
  test.postMessage("load");
  await BEHAVIOURS[FAULTS.load]?.();
}

export const side = () => SIDE;
export const titles = () => ["first", "second", "third"];
export const sample = () => new Uint8Array(SIDE * SIDE * 4);

export class Gpu {
  static async open() {
    return new Gpu();
  }

  /**
   * @param {number} number
   * @param {Uint8Array} pixels
   */
  async step(number, pixels) {
    const [title, red] = [titles()[number], pixels[0]];
    test.postMessage(`${title} of ${red}`);
    if (red === 0) await BEHAVIOURS[FAULTS[title]]?.();
    return { pixels, plan: `${title} of ${red}`, milliseconds: 1, free() {} };
  }
}
