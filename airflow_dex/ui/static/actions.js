// The forms; the cards, which follow their tasks; and the parts that load after the page.
(() => {
  async function post(address, body, method = "POST") {
    const headers = { "Content-Type": "application/json", "X-Requested-With": "dex" };
    const response = await fetch(address, { method, headers, body: JSON.stringify(body) }).catch(() => {
      throw new Error("No answer came. Send it again: nothing is added twice.");
    });
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return answer;
    const words = typeof answer.detail === "string" ? answer.detail : `Airflow answered ${response.status}.`;
    throw Object.assign(new Error(words), { asksToConfirm: response.status === 409 && address.startsWith("top-up") });
  }

  const within = (form, selector) => [...form.querySelectorAll(selector)];
  const REPEAT = "That has been done already, within the last hour. Reload the page to see it. To do it once more, give another reason.";

  async function topUp(form) {
    const budgets = within(form, "[data-budget-name]").map(({ dataset, value }) => (
      { budget: dataset.budgetName, total: dataset.total, amount: value }
    ));
    const tasks = within(form, "[data-task] input").map((input) => {
      const { task, index, try: number } = input.closest("[data-task]").dataset;
      return { task_id: task, map_index: index, try_number: number, amount: input.value };
    });
    const body = { budgets, tasks, why: form.elements.why.value, confirmed: "confirms" in form.dataset };
    return (await post(`top-up${location.search}`, body)).added;
  }

  // The tasks, those downstream that they held up, and the run's report. Airflow checks the user's right to clear them.
  async function toClear(asked, clear) {
    const states = ["failed", "upstream_failed", ...(asked.skipped ? ["skipped"] : [])];
    const found = (await clear(asked.clear, { include_downstream: true, dry_run: true })).task_instances;
    if (!found.some(({ state }) => states.includes(state))) throw new Error("The task has moved on since. Reload the page.");
    const held = found.filter(({ state, operator }) => states.includes(state) || operator === "DexRunReportOperator");
    return held.map(({ task_id, map_index }) => [task_id, map_index]);
  }

  const actions = {
    async "top-up"(form) {
      if (!(await topUp(form))) throw new Error(REPEAT);
      location.reload();
    },
    async withdraw(form) {
      if (!(await post(`withdraw${location.search}`, Object.fromEntries(new FormData(form)))).withdrawn) throw new Error(REPEAT);
      location.reload();
    },
    async "way-out"(form) {
      const [dag, asked] = [`../api/v2/dags/${encodeURIComponent(form.dataset.dag)}`, JSON.parse(form.dataset.airflow)];
      const clear = (tasks, options) => post(`${dag}/clearTaskInstances`, {
        dag_run_id: form.dataset.run,
        task_ids: tasks.map(([task, index]) => (index < 0 ? task : [task, index])),
        only_failed: false,
        ...options,
      });
      const tasks = await toClear(asked, clear);
      if (form.elements.why) await topUp(form);
      await clear(tasks, { dry_run: false });
      for (const producer of asked.producers) {
        const path = ["dagRuns", form.dataset.run, "taskInstances", producer].map(encodeURIComponent).join("/");
        await post(`${dag}/${path}`, { new_state: "success" }, "PATCH");
      }
      location.reload();
    },
    async switch(form) {
      await post("switch", Object.fromEntries(new FormData(form)));
      location.reload();
    },
    async applies(form) {
      const result = document.getElementById("result");
      result.textContent = "";
      result.innerHTML = (await post("applies", Object.fromEntries(new FormData(form)))).html;
    },
    async policy(form, button) {
      const result = document.getElementById("result");
      result.textContent = "Reading the ledger ...";
      try {
        result.innerHTML = (await post("policy", { action: button.value, text: form.elements.text.value })).html;
      } catch (error) {
        result.textContent = "";
        throw error;
      }
    },
  };

  function askToConfirm(form, asks) {
    const button = form.querySelector("button");
    button.dataset.words ??= button.textContent;
    button.textContent = asks ? "Yes, add that much" : button.dataset.words;
    form.toggleAttribute("data-confirms", asks);
  }

  document.addEventListener("input", ({ target: { form } }) => form && askToConfirm(form, false));
  document.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [form, button, output] = [event.target, event.submitter, event.target.querySelector("output")];
    button.disabled = true;
    output.textContent = "";
    try {
      await actions[form.dataset.action](form, button);
    } catch (error) {
      output.textContent = error.message;
      if (error.asksToConfirm) askToConfirm(form, true);
    }
    button.disabled = false;
  });

  async function follow(cards) {
    if (document.hidden) return;
    const response = await fetch(`state${location.search}`).catch(() => null);
    if (!response?.ok || (await response.json()) === cards.dataset.state) return;
    // Checked last, since a reload between a top-up and its clear would leave the task as it was.
    const isInUse = document.querySelector("button:disabled") || document.activeElement.form?.elements.why?.value;
    if (!isInUse) location.reload();
  }

  async function load(part) {
    const response = await fetch(part.dataset.loads + location.search);
    if (response.ok) part.innerHTML = await response.text();
    else part.textContent = `The ${part.dataset.loads} could not be loaded (${response.status}).`;
  }

  document.addEventListener("DOMContentLoaded", () => {
    const cards = document.getElementById("cards");
    if (cards) setInterval(follow, 3000, cards);
    document.querySelectorAll("[data-loads]").forEach(load);
  });
})();
