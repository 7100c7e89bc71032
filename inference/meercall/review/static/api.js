/** @file The HTTP client for the review server. */

/**
 * A file, a channel and times in seconds. Null times mean the whole file.
 * @typedef {{file: string, channel: ?number, start_s: ?number, end_s: ?number}} Span
 */

/**
 * A review item, as `ReviewSession.serialise_items` returns it.
 * @typedef {Span & {
 *   id: string, name: string, label: string, predicted: string, confidence: ?number,
 *   similarity: ?number, status: string, decision: string, attributes: Record<string, string>,
 * }} Call
 */

/** Returns `path` with a query string. Null and undefined parameters are omitted. */
export function buildUrl(path, parameters) {
  const definedParameters = Object.entries(parameters).filter(([, value]) =>
    value !== null && value !== undefined
  );
  return `${path}?${new URLSearchParams(definedParameters)}`;
}

/**
 * Returns only the span fields of a call, for use as query parameters.
 * @param {Span} call
 * @returns {Span}
 */
export const toSpan = ({ file, channel, start_s, end_s }) => ({ file, channel, start_s, end_s });

/**
 * Sends a GET request, or a POST request with `body` as JSON, and returns the response.
 * @throws {Error} With a message for the user, if the request fails or has an error status.
 */
export async function sendRequest(url, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not respond. Start meercall review again.");
  });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({}));
  throw new Error(errorBody.error ?? response.statusText);
}

/** Sends a GET request to `/api/<route>`, and returns the parsed response. */
export const getJson = async (route, parameters = {}) =>
  (await sendRequest(buildUrl(`/api/${route}`, parameters))).json();

/** Sends a POST request to `/api/<route>`, and returns the parsed response. */
export const postJson = async (route, body) => (await sendRequest(`/api/${route}`, body)).json();
