/** @file The card that shows one call in the grid: a spectrogram thumbnail with a caption. */

import { $, getClassColour } from "./page.js";
import {
  colouriseSpectrogram,
  computeTicks,
  fetchSpectrogram,
  formatDuration,
  formatTime,
  prepareCanvas,
  roundUpToTickStep,
} from "./spectrogram.js";

const [THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT] = [160, 108]; // in pixels
const DECISION_TEXTS = {
  accepted: "accepted",
  relabelled: "labelled",
  added: "added",
  not_a_call: "not a call",
};
const spectrogramsByCard = new WeakMap();

/** Creates the card element of `call`. It gets the class `drawn` once its thumbnail has loaded. */
export function createCard(call) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  const locationLine = card.querySelector(".location");
  locationLine.textContent = call.start_s
    ? `${formatTime(call.start_s, 1)} ${call.name}`
    : call.name;
  card.title = call.end_s ? `${call.file}, ${call.start_s} to ${call.end_s} s` : call.file;
  fetchSpectrogram(call, THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT, true).then((spectrogram) => {
    spectrogramsByCard.set(card, spectrogram);
    drawThumbnail(card);
    card.classList.add("drawn");
  }, (error) => {
    locationLine.textContent = "no audio";
    card.title = error.message;
  });
  return card;
}

/** Shows the current label, confidence and decision of `call` on its card. */
export function updateCard(card, call) {
  card.dataset.status = call.status;
  if (call.decision) card.dataset.decision = call.decision;
  else delete card.dataset.decision;
  card.style.setProperty("--class-colour", getClassColour(call.label));
  card.querySelector(".label").textContent = call.label || "—";
  const isUndecidedPrediction = !call.decision && call.predicted === call.label;
  card.querySelector(".confidence").textContent = isUndecidedPrediction
    ? formatConfidence(call)
    : "";
  card.querySelector(".state").textContent = formatCallState(call);
}

const formatConfidence = ({ confidence, label }) =>
  confidence === null || !label ? "" : `${Math.round(100 * confidence)}%`;

/** Returns a call's decision, or else its status or similarity, followed by its attributes. */
export function formatCallState(call) {
  const attributeTexts = Object.entries(call.attributes)
    .filter(([, value]) => value)
    .map(([name, value]) => `${name} ${value}`);
  let stateText = call.status;
  if (call.decision) {
    stateText = `✓ ${DECISION_TEXTS[call.decision]}`;
  } else if (call.status === "contradicted") {
    stateText = `model predicts ${call.predicted} ${formatConfidence(call)}`;
  } else if (call.similarity !== null) {
    stateText = `similarity ${call.similarity.toFixed(2)}`;
  }
  return [stateText, ...attributeTexts].join(" · ");
}

/** Draws a card's spectrogram, if it has loaded, with frequency ticks and a time scale bar. */
export function drawThumbnail(card) {
  const spectrogram = spectrogramsByCard.get(card);
  if (!spectrogram) return;
  const { context, width, height } = prepareCanvas(card.querySelector("canvas"));
  const { viewStart, viewEnd, spanStart, spanEnd, lowHz, highHz } = spectrogram;
  const timeToX = (time) => width * (time - viewStart) / (viewEnd - viewStart);
  const frequencyToY = (frequencyHz) => height * (highHz - frequencyHz) / (highHz - lowHz);
  context.drawImage(colouriseSpectrogram(spectrogram), 0, 0, width, height);

  // Dim the margins, and mark the call's onset and offset.
  context.fillStyle = "#0006";
  context.fillRect(0, 0, timeToX(spanStart), height);
  context.fillRect(timeToX(spanEnd), 0, width, height);
  context.fillStyle = "#fff8";
  for (const time of [spanStart, spanEnd]) {
    context.fillRect(Math.round(timeToX(time)), 0, 1, height);
  }

  Object.assign(context, {
    fillStyle: "#eee",
    shadowColor: "black",
    shadowBlur: 3,
    font: "10px system-ui",
  });
  const ticksHz = computeTicks(lowHz, highHz, 4).filter((tickHz) =>
    frequencyToY(tickHz) > 6 && frequencyToY(tickHz) < height - 6
  );
  for (const tickHz of ticksHz) {
    const y = frequencyToY(tickHz);
    context.fillRect(0, y, 3, 1);
    context.fillText(tickHz / 1000 + (tickHz === ticksHz.at(-1) ? " kHz" : ""), 5, y);
  }
  const scaleBarSeconds = roundUpToTickStep((viewEnd - viewStart) / 6);
  context.fillRect(width - 4, height - 4, -timeToX(viewStart + scaleBarSeconds), 1);
  context.textAlign = "right";
  context.fillText(formatDuration(scaleBarSeconds), width - 4, height - 11);
}
