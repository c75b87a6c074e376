// Starts the chat, and watches the server: whether it is ready, whether it wants a key, and its figures.
import { hasKey, KeyRefused, request, setKey } from "./api.js";
import { startChat } from "./chat.js";
import { byId, updateChildren } from "./dom.js";
import { showFigures } from "./figures.js";

const POLL_MILLISECONDS = 1000;

const status = byId("status", HTMLElement);
const figures = byId("figures", HTMLElement);

/** @param {string} text @param {boolean} isReady */
function showStatus(text, isReady) {
  updateChildren(status, [new Text(text)]); // a screen reader says it again whenever it is replaced
  status.classList.toggle("ready", isReady);
  figures.hidden = !isReady;
}

/** Resolves once a key was entered. Nothing is polled meanwhile, since the server logs each refusal. */
function askForKey() {
  const form = byId("key-form", HTMLFormElement), input = byId("key", HTMLInputElement);
  const problem = byId("problem", HTMLElement);
  problem.textContent = hasKey() ? "The server does not accept that key" : "";
  form.hidden = false;
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      setKey(input.value.trim());
      problem.textContent = input.value = "";
      form.hidden = true;
      byId("message", HTMLElement).focus();
      resolve(undefined);
    };
  });
}

async function modelName() {
  await request("health"); // while the model loads, this says so, and other routes wait
  const { data } = await (await request("v1/models")).json();
  return data[0].id;
}

async function watchServer() {
  for (let model;;) {
    try {
      if (!document.hidden) {
        model ??= await modelName();
        showFigures(await (await request("metrics")).text());
        showStatus(model, true);
      }
    } catch (error) {
      model = undefined; // it may come back with another
      showStatus(error instanceof KeyRefused ? "Locked" : /** @type {Error} */ (error).message, false);
      if (error instanceof KeyRefused) {
        await askForKey();
        continue;
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

startChat();
watchServer();
