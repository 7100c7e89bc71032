/**
 * @file The state and DOM helpers that all modules of the page share.
 *
 * Labels and file names are only ever assigned to `textContent` or drawn on a canvas, never parsed
 * as HTML.
 */

const GOLDEN_ANGLE_DEGREES = 137.5;
const HASH_DEBOUNCE_MS = 50;

/** Returns the first element that matches a CSS selector. */
export const $ = (selector) => document.querySelector(selector);

/** Limits `value` to the range from `min` to `max`. */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/** The latest result of `ReviewSession.build_summary`. */
export const reviewSummary = { classes: [], attributes: [] };

/** Returns the CSS colour of a class, or grey for an empty label. */
export const getClassColour = (label) =>
  label
    ? `hsl(${(reviewSummary.classes.indexOf(label) * GOLDEN_ANGLE_DEGREES + 30) % 360} 70% 62%)`
    : "#9a96a0";

/** Shows `text` in the footer. */
export function showMessage(text, isError = false) {
  $("#message").textContent = text;
  $("#message").className = isError ? "error" : "";
}

/** Shows an error's message in the footer. */
export const showError = (error) => showMessage(error.message, true);

let actionQueue = Promise.resolve();
let failureCount = 0;

/**
 * Runs `action` after all earlier actions, so that fast typing labels the intended calls.
 *
 * If an action fails, the actions that are already queued are dropped, because they would apply
 * to the wrong calls.
 */
export function enqueueAction(action) {
  const failureCountAtEnqueue = failureCount;
  actionQueue = actionQueue
    .then(() => failureCountAtEnqueue === failureCount && action())
    .catch((error) => {
      failureCount += 1;
      showError(error);
    });
}

/**
 * Wraps `load` so that a continuous gesture, such as scrolling, runs one load at a time.
 *
 * Requests that arrive during a load are merged into one further load, so the last request is
 * always followed by a load.
 * @param {() => Promise<void>} load
 * @returns {() => Promise<void>} Requests a load, and resolves when no load is pending.
 */
export function coalesceLoads(load) {
  let activePromise = null;
  let isPending = false;
  async function drainRequests() {
    while (isPending) {
      isPending = false;
      await load().catch(showError);
    }
    activePromise = null;
  }
  return () => {
    isPending = true;
    return activePromise ??= drainRequests();
  };
}

/**
 * Replaces the options of a `select` or `datalist` if their values differ, and keeps its value.
 * @param {HTMLElement} listElement
 * @param {Array[]} valueTextPairs Each is `[value, text]`, or `[value]` if the text is the same.
 * @param {number} fixedOptionCount The number of leading options that are not replaced.
 */
export function setOptions(listElement, valueTextPairs, fixedOptionCount = 0) {
  const joinValues = (options) => options.map((option) => option.value).join();
  const selectedValue = listElement.value;
  const oldOptions = [...listElement.children];
  const newOptions = valueTextPairs.map(([value, text]) => new Option(text ?? value, value));
  if (joinValues(oldOptions.slice(fixedOptionCount)) === joinValues(newOptions)) return;
  listElement.replaceChildren(...oldOptions.slice(0, fixedOptionCount), ...newOptions);
  if (selectedValue) listElement.value = selectedValue;
}

/** Creates a button that shows its keyboard shortcut, if it has one, before its caption. */
export function createKeyButton(keyName, caption, onclick) {
  const button = Object.assign(document.createElement("button"), { onclick });
  const keyElement = Object.assign(document.createElement("kbd"), { textContent: keyName });
  button.append(...(keyName ? [keyElement, " "] : []), caption);
  return button;
}

/** The filters, display settings and position, which a reload or a bookmark restores. */
export const hashParameters = new URLSearchParams(location.hash.slice(1));
let hashTimeoutId;

/** Sets parameters in the URL hash. It is debounced, because browsers rate-limit `replaceState`. */
export function updateUrlHash(parameters) {
  for (const [name, value] of Object.entries(parameters)) hashParameters.set(name, value);
  clearTimeout(hashTimeoutId);
  hashTimeoutId = setTimeout(
    () => history.replaceState(null, "", `#${hashParameters}`),
    HASH_DEBOUNCE_MS,
  );
}
