// Requests to the server that sent this page.

/**
 * @typedef {{ role: "user" | "assistant", content: string, reasoning_content?: string }} Message
 * @typedef {{ cache_n: number, prompt_n: number, prompt_per_second: number, predicted_n: number,
 *   predicted_per_second: number, draft_n?: number, draft_n_accepted?: number }} Timings
 * @typedef {{ choices: { delta: Partial<Message>, finish_reason: string | null }[], timings?: Timings }} Chunk
 */

const KEY = "heron.key";

export class KeyRefused extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** @param {string} key */
export function setKey(key) {
  // A header holds bytes, and the server reads its keys as UTF-8.
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(key)));
}

/**
 * Throws a refusal in the server's own words.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options = {}) {
  // Not Authorization, which a proxy in front may want for a password of its own.
  const headers = new Headers(options.headers);
  if (hasKey()) headers.set("x-api-key", sessionStorage.getItem(KEY) ?? "");
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's refusal is not JSON
  const message = body?.error?.message ?? `The server answered ${response.status}`;
  throw response.status === 401 ? new KeyRefused(message) : new Error(message);
}

/**
 * @param {object} body
 * @param {AbortSignal} signal closes the connection, which cancels the request
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true }),
    signal,
  });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let text; (text = (await reader?.read().catch(() => null))?.value);) {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection broke before the reply's end");
}
