// The page's side of the worker. A worker that fails or falls silent is replaced by a new one.

/** How long the worker may say nothing. Compiling a step on a software adapter takes a fraction of it. */
export const PATIENCE_MS = 60_000;

const NOT_LOADED = "The page's code did not load. Check your connection, and reload the page.";
const SILENT =
  "The GPU gave no answer for a minute. Close other tabs that use it, then choose a picture or " +
  "reload the page.";

/**
 * @typedef {{ name: string, side: number, titles: string[], sample: Uint8Array }} Demo
 * @typedef {{ pixels: Uint8Array, plan: string, milliseconds: number }} Result
 * @typedef {{ error: string, isSilent?: boolean }} Failure
 */

/** It takes one request at a time. */
export class Runner {
  /** @type {Worker | undefined} */
  #worker;
  #requests = 0;

  /** @returns {Promise<Demo | Failure>} */
  open() {
    return this.#ask({});
  }

  /**
   * @param {number} number
   * @param {Uint8Array} pixels
   * @returns {Promise<Result | Failure>}
   */
  step(number, pixels) {
    return this.#ask({ step: { number, pixels } }, PATIENCE_MS);
  }

  /**
   * @param {object} request
   * @param {number} [patience]
   */
  #ask(request, patience) {
    const id = ++this.#requests;
    const worker = (this.#worker ??= new Worker("worker.js", { type: "module" }));
    return new Promise((resolve) => {
      const timer = patience && setTimeout(() => fail({ error: SILENT, isSilent: true }), patience);
      const finish = (reply) => {
        clearTimeout(timer);
        resolve(reply);
      };
      // A panic leaves the WebAssembly unusable, and its second error would be blamed on the next step.
      const fail = (failure) => {
        worker.onmessage = worker.onerror = null;
        worker.terminate();
        this.#worker = undefined;
        finish(failure);
      };
      worker.onmessage = ({ data }) => {
        if (data.id === id) (data.error === undefined ? finish : fail)(data);
      };
      worker.onerror = ({ message }) => fail({ error: message ?? NOT_LOADED });
      worker.postMessage({ id, ...request });
    });
  }
}
