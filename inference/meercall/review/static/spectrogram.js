/** @file Fetching and colouring of spectrograms, and the ticks and labels of their axes. */

import { buildUrl, sendRequest, toSpan } from "./api.js";
import { $, clamp, reviewSummary } from "./page.js";

/**
 * @typedef {object} Spectrogram
 * @property {Uint8Array} intensities Row-major, with the highest frequency in the first row.
 * @property {number} rowCount
 * @property {number} columnCount
 * @property {number} viewStart The time at the left edge, in seconds.
 * @property {number} viewEnd The time at the right edge, in seconds.
 * @property {number} spanStart The start of the requested span, without a tile's margin.
 * @property {number} spanEnd The end of the requested span, without a tile's margin.
 * @property {number} lowHz
 * @property {number} highHz
 * @property {OffscreenCanvas} [canvas] The cached result of `colouriseSpectrogram`.
 * @property {number} [contrast] The contrast of `canvas`.
 */

/** The RGB stops of the colour map, from the lowest intensity to the highest. */
const COLOUR_STOPS = [[0, 0, 8], [60, 18, 100], [170, 50, 105], [245, 130, 50], [255, 245, 190]];
/** The tick steps that suit minutes and seconds. Longer steps are whole hours. */
const TIME_STEPS_SECONDS = [15, 30, 60, 120, 300, 600, 900, 1800];

/** Returns the frequency range in the header's controls, or the full range if that is empty. */
export function readFrequencyRange() {
  const lowHz = Math.max(1000 * $("#low").value, 0);
  const highHz = 1000 * $("#high").value;
  return highHz > lowHz ? { lowHz, highHz } : { lowHz: 0, highHz: reviewSummary.top_hz };
}

/**
 * Fetches the spectrogram of `span` in the current frequency range.
 * @param {import("./api.js").Span} span
 * @param {number} width In pixels.
 * @param {number} height In pixels.
 * @param {boolean} isTile Whether to add a margin before and after the span, for a thumbnail.
 * @returns {Promise<Spectrogram>}
 */
export async function fetchSpectrogram(span, width, height, isTile = false) {
  const { lowHz, highHz } = readFrequencyRange();
  const response = await sendRequest(buildUrl("/spectrogram", {
    ...toSpan(span),
    low_hz: lowHz,
    high_hz: highHz,
    width,
    height,
    tile: isTile,
  }));
  const layout = response.headers.get("X-Layout").split(" ").map(Number);
  const [rowCount, columnCount, viewStart, viewEnd, spanStart, spanEnd] = layout;
  return {
    intensities: new Uint8Array(await response.arrayBuffer()),
    rowCount,
    columnCount,
    viewStart,
    viewEnd,
    spanStart,
    spanEnd,
    lowHz,
    highHz,
  };
}

/**
 * Applies the colour map, with a gamma of 2 ** contrast, and caches the result on `spectrogram`.
 * @param {Spectrogram} spectrogram
 * @returns {OffscreenCanvas}
 */
export function colouriseSpectrogram(spectrogram) {
  const contrast = Number($("#contrast").value);
  if (spectrogram.contrast === contrast) return spectrogram.canvas;
  // A lookup table with four bytes (RGBA) for each intensity. Alpha is always 255.
  const paletteBytes = Uint8ClampedArray.from({ length: 4 * 256 }, (_, byteIndex) => {
    const position = ((byteIndex >> 2) / 256) ** (2 ** contrast) * (COLOUR_STOPS.length - 1);
    const [lower, upper] = COLOUR_STOPS
      .slice(Math.floor(position))
      .map((stop) => stop[byteIndex % 4] ?? 255);
    return lower + (upper - lower) * (position % 1);
  });
  const palette = new Uint32Array(paletteBytes.buffer);
  const image = new ImageData(spectrogram.columnCount, spectrogram.rowCount);
  const pixels = new Uint32Array(image.data.buffer);
  for (let index = 0; index < pixels.length; index++) {
    pixels[index] = palette[spectrogram.intensities[index]];
  }
  const canvas = new OffscreenCanvas(spectrogram.columnCount, spectrogram.rowCount);
  canvas.getContext("2d").putImageData(image, 0, 0);
  Object.assign(spectrogram, { canvas, contrast });
  return canvas;
}

/** Returns the multiples of `step` from `min` to `max`. By default there are about `tickCount`. */
export function computeTicks(
  min,
  max,
  tickCount,
  step = roundUpToTickStep((max - min) / tickCount),
) {
  const firstMultiple = Math.ceil(min / step);
  const length = Math.max(Math.floor(max / step) - firstMultiple + 1, 0);
  // `toPrecision` removes floating-point error, as in 3 * 0.1.
  return Array.from({ length }, (_, i) => Number(((firstMultiple + i) * step).toPrecision(12)));
}

/** Rounds `minStep` up to 1, 2 or 5 times a power of ten. */
export function roundUpToTickStep(minStep) {
  const powerOfTen = 10 ** Math.floor(Math.log10(minStep));
  return powerOfTen * [1, 2, 5, 10].find((factor) => factor * powerOfTen >= minStep);
}

/** Returns about `tickCount` pairs of `[time, text]` from `start` to `end`, in seconds. */
export function computeTimeTicks(start, end, tickCount) {
  const minStep = (end - start) / tickCount;
  const subHourStep = minStep > 10
    ? TIME_STEPS_SECONDS.find((seconds) => seconds >= minStep)
    : roundUpToTickStep(minStep);
  const step = subHourStep ?? 3600 * Math.ceil(minStep / 3600);
  const decimalCount = clamp(Math.ceil(-Math.log10(step) - 1e-9), 0, 5);
  const times = computeTicks(start, end, tickCount, step);
  return times.map((time) => [time, formatTime(time, decimalCount)]);
}

/** Formats `seconds` as `m:ss` or `h:mm:ss`, with `decimalCount` decimals. */
export function formatTime(seconds, decimalCount = 3) {
  const rounded = Number(seconds.toFixed(decimalCount));
  const secondsText = (rounded % 60)
    .toFixed(decimalCount)
    .padStart(decimalCount ? decimalCount + 3 : 2, "0");
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  return hours
    ? `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}`
    : `${minutes}:${secondsText}`;
}

/** Formats a duration in milliseconds, in seconds or as `m:ss`, depending on its length. */
export function formatDuration(seconds) {
  if (seconds < 1) return `${Number((1000 * seconds).toPrecision(3))} ms`;
  if (seconds < 60) return `${Number(seconds.toPrecision(3))} s`;
  return formatTime(seconds, 0);
}

/**
 * Clears `canvas`, and sizes its bitmap for the device pixel ratio so that drawing is sharp.
 * @returns {{context: CanvasRenderingContext2D, width: number, height: number}} In CSS pixels.
 */
export function prepareCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { context, width, height };
}
