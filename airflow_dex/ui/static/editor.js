// The policy's editor: its line numbers, its draft, and sending it. The draft lasts as long as the browser's tab.
(() => {
  const byId = (id) => document.getElementById(id);
  const draftKey = (form) => `dex-policy:${location.pathname}:${form.dataset.user}`;

  function show(form, wrongLine = 0) {
    const [text, gutter] = [form.elements.text, form.querySelector(".gutter")];
    const numbers = text.value.split("\n").map((_, index) => (index + 1 === wrongLine ? `<mark>${wrongLine}</mark>` : index + 1));
    gutter.innerHTML = numbers.join("\n");
    gutter.querySelector("mark")?.scrollIntoView({ block: "nearest" });
    if (wrongLine) text.scrollTop = gutter.scrollTop;
    gutter.scrollTop = text.scrollTop;
    form.querySelector("[type=reset]").hidden = text.value === text.defaultValue;
  }

  // Only an edited text is kept, so that an editor with no edits follows the policy in force.
  function edited(form) {
    const { value, defaultValue } = form.elements.text;
    show(form);
    if (value === defaultValue) sessionStorage.removeItem(draftKey(form));
    else sessionStorage.setItem(draftKey(form), value);
  }

  async function ask(action, text) {
    const headers = { "Content-Type": "application/json", "X-Requested-With": "dex" };
    const response = await fetch("policy", { method: "POST", headers, body: JSON.stringify({ action, text }) }).catch(() => {
      throw new Error("No answer came. Try again.");
    });
    const { html, detail } = await response.json().catch(() => ({}));
    if (response.ok && html) return html;
    throw new Error(typeof detail === "string" ? detail : `Airflow answered ${response.status}.`);
  }

  async function send(form, action) {
    const [result, output, buttons] = [byId("result"), form.querySelector("output"), form.querySelectorAll("button")];
    buttons.forEach((button) => (button.disabled = true));
    [output.textContent, result.textContent] = ["", "Reading the ledger ..."];
    try {
      result.innerHTML = await ask(action, form.elements.text.value);
    } catch (error) {
      [output.textContent, result.textContent] = [error.message, ""];
      show(form, Number(error.message.match(/\blines? (\d+)/)?.[1]));
    }
    buttons.forEach((button) => (button.disabled = false));
  }

  document.addEventListener("submit", (event) => {
    event.preventDefault();
    send(event.target, event.submitter.value);
  });

  document.addEventListener("DOMContentLoaded", () => {
    const [form, text] = [byId("editor"), byId("editor").elements.text];
    text.addEventListener("scroll", () => (form.querySelector(".gutter").scrollTop = text.scrollTop));
    text.addEventListener("input", () => edited(form));
    form.addEventListener("reset", () => {
      [text.value, byId("result").textContent] = [text.defaultValue, ""];
      edited(form);
    });
    text.value = sessionStorage.getItem(draftKey(form)) ?? text.value;
    show(form);
  });
})();
