// The conversation: sending, streaming and stopping. It outlives a reload, but not the tab.
import { streamChat } from "./api.js";
import { byId } from "./dom.js";
import { describeTimings, viewTurn } from "./turn.js";

/** @typedef {import("./turn.js").Turn} Turn */

const SAVED = "heron.turns";

const log = byId("turns", HTMLElement);
const scroller = byId("scroller", HTMLElement);
const problem = byId("problem", HTMLElement);
const composer = byId("composer", HTMLFormElement);
const input = byId("message", HTMLTextAreaElement);
const reasoning = byId("reasoning", HTMLSelectElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);
const newButton = byId("new-chat", HTMLButtonElement);

/** @type {Turn[]} */
const turns = [];
/** @type {AbortController | undefined} of the reply that is arriving */
let replying;

/** @param {Turn} turn */
function addTurn(turn) {
  const view = viewTurn(turn);
  turns.push(turn);
  log.append(view.node);
  return view;
}

/**
 * Keeps the end in sight, unless the reader has scrolled away from it.
 * @param {() => void} change
 */
function following(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

/** @param {AbortController | undefined} controller */
function setReplying(controller) {
  const hadFocus = composer.contains(document.activeElement);
  replying = controller;
  sendButton.hidden = newButton.disabled = Boolean(controller);
  stopButton.hidden = !controller;
  log.ariaBusy = String(Boolean(controller)); // a screen reader waits for the whole reply
  if (hadFocus) input.focus(); // the button that had it is gone
}

/**
 * @param {Turn} reply the last of the turns
 * @param {() => void} update
 * @param {AbortSignal} signal
 */
async function receive({ message, notes }, update, signal) {
  const body = {
    messages: turns.slice(0, -1).map((turn) => turn.message), // with their reasoning, as the cache has them
    chat_template_kwargs: reasoning.value ? { enable_thinking: reasoning.value === "on" } : null,
  };
  let frame = 0;
  for await (const { choices: [choice], timings } of streamChat(body, signal)) {
    message.content += choice.delta.content ?? "";
    message.reasoning_content += choice.delta.reasoning_content ?? "";
    if (choice.finish_reason === "length") notes.push("Cut off at the limit on tokens");
    if (timings) notes.push(...describeTimings(timings));
    cancelAnimationFrame(frame); // tokens can come faster than frames
    frame = requestAnimationFrame(() => following(update));
  }
}

/** @param {string} content */
async function ask(content) {
  /** @type {Turn} */
  const reply = { message: { role: "assistant", content: "", reasoning_content: "" }, notes: [] };
  const question = addTurn({ message: { role: "user", content }, notes: [] });
  const answer = addTurn(reply);
  const controller = new AbortController();
  problem.textContent = input.value = "";
  scroller.scrollTop = scroller.scrollHeight;
  setReplying(controller);
  try {
    await receive(reply, answer.update, controller.signal);
  } catch (error) {
    reply.notes.push(controller.signal.aborted ? "Stopped" : "Failed");
    if (!controller.signal.aborted) problem.textContent = /** @type {Error} */ (error).message;
    if (!reply.message.content && !reply.message.reasoning_content) { // so the question goes back to be sent again
      turns.length -= 2;
      question.node.remove();
      answer.node.remove();
      input.value = [content, input.value].filter(Boolean).join("\n");
    }
  }
  following(answer.update);
  setReplying(undefined);
}

export function startChat() {
  JSON.parse(sessionStorage.getItem(SAVED) ?? "[]").forEach(addTurn);
  scroller.scrollTop = scroller.scrollHeight;
  // This comes before a reload, and before a phone drops a tab that is out of sight.
  document.addEventListener("visibilitychange", () => sessionStorage.setItem(SAVED, JSON.stringify(turns)));

  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!replying && input.value.trim()) ask(input.value);
  });
  input.addEventListener("keydown", (event) => {
    // A touch screen has no Shift for a new line, and an input method ends a word with Enter.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  stopButton.addEventListener("click", () => replying?.abort());
  document.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && replying?.abort());
  newButton.addEventListener("click", () => {
    turns.length = 0;
    log.replaceChildren();
    problem.textContent = "";
    input.focus();
  });
}
