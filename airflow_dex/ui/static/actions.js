// The forms; a run's page, which follows the run; and the parts that load after the page.
(() => {
  const FORBIDDEN = "Airflow does not let you clear or mark this DAG's tasks. That takes the right to edit the DAG and its task instances. Ask an Airflow admin.";
  const ANSWER_STAYS = 120_000, TYPING_PAUSE = 3000;

  async function post(address, body, method = "POST") {
    const headers = { "Content-Type": "application/json", "X-Requested-With": "dex" };
    const response = await fetch(address, { method, headers, body: JSON.stringify(body) }).catch(() => {
      throw Object.assign(new Error("No answer came. Send it again: nothing is added twice."), { isUnanswered: true });
    });
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return answer;
    const words = typeof answer.detail === "string" ? answer.detail : `Airflow answered ${response.status}.`;
    const asksToConfirm = response.status === 409 && address.startsWith("top-up");
    throw Object.assign(new Error(words === "Forbidden" ? FORBIDDEN : words), { asksToConfirm });
  }

  const within = (parent, selector) => [...parent.querySelectorAll(selector)];

  // What outlasts a reload of this page in this tab. A browser may forbid the storage, and the forms work without it.
  function kept(name, value) {
    const key = `dex ${location.search} ${name}`;
    try {
      if (value === null) sessionStorage.removeItem(key);
      else if (value) sessionStorage.setItem(key, JSON.stringify(value));
      return JSON.parse(sessionStorage.getItem(key));
    } catch {
      return null;
    }
  }

  let isReloading = false, typedAt = 0;

  function reload() {
    isReloading = true;
    location.reload();
  }

  function keepAnswer(form, words) {
    kept("answer", { words, at: Date.now() });
    kept(form.dataset.draft, null);
  }

  function done(form, words) {
    keepAnswer(form, words);
    reload();
  }

  // A request that got no answer keeps its id, even across a reload.
  async function send(form, route, body) {
    const unanswered = `${form.dataset.draft} request`;
    const request = kept(unanswered) ?? form.querySelector("button").dataset.request;
    kept(unanswered, null);
    try {
      return (await post(route + location.search, { ...body, request, why: form.elements.why.value })).words;
    } catch (error) {
      if (error.isUnanswered) kept(unanswered, request);
      throw error;
    }
  }

  const amounts = (form) => within(form, "[data-for]").map(({ dataset, value }) => ({ ...JSON.parse(dataset.for), amount: value }));

  function topUp(form) {
    const [budgets, tasks] = ["budget", "task_id"].map((key) => amounts(form).filter((each) => key in each));
    return send(form, "top-up", { budgets, tasks, confirmed: form.elements.confirmed.checked });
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
      done(form, await topUp(form));
    },
    async withdraw(form) {
      done(form, await send(form, form.dataset.route, amounts(form)[0]));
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
      const added = form.elements.why ? `${await topUp(form)} ` : "";
      try {
        await clear(tasks, { dry_run: false });
        for (const producer of asked.producers) {
          const path = ["dagRuns", form.dataset.run, "taskInstances", producer].map(encodeURIComponent).join("/");
          await post(`${dag}/${path}`, { new_state: "success" }, "PATCH");
        }
      } catch (error) {
        if (!added) throw error;
        const words = `${added}The clear did not finish: ${error.message}`;
        keepAnswer(form, words);
        throw new Error(words);
      }
      done(form, `${added}Cleared ${tasks.length} task${tasks.length > 1 ? "s" : ""}.`);
    },
    async switch(form) {
      await post("switch", Object.fromEntries(new FormData(form)));
      reload();
    },
    async applies(form) {
      const result = document.getElementById("result");
      result.textContent = "";
      result.innerHTML = (await post("applies", Object.fromEntries(new FormData(form)))).html;
    },
  };

  function askToConfirm(form, asks) {
    form.elements.confirmed.checked = false;
    form.elements.confirmed.parentElement.hidden = !asks;
  }

  document.addEventListener("input", ({ target }) => {
    const { form } = target;
    if (!form?.dataset.draft) return;
    typedAt = Date.now();
    if (target.matches("[data-for]")) askToConfirm(form, false);
    const edited = within(form, "input:not([type])").filter((input) => input.value !== input.defaultValue);
    kept(form.dataset.draft, Object.fromEntries(edited.map(({ name, value }) => [name, value])));
  });

  document.addEventListener("submit", async (event) => {
    const [form, button] = [event.target, event.submitter];
    if (!form.dataset.action) return;
    event.preventDefault();
    const output = form.querySelector("output");
    button.disabled = true;
    output.textContent = "";
    try {
      await actions[form.dataset.action](form);
    } catch (error) {
      output.textContent = error.message + (error.asksToConfirm ? " If you mean it, tick the box and press the button again." : "");
      if (error.asksToConfirm) askToConfirm(form, true);
    }
    button.disabled = isReloading;
  });

  function restore(form) {
    for (const [name, value] of Object.entries(kept(form.dataset.draft) ?? {})) {
      const input = form.elements.namedItem(name);
      if (!input) continue;
      input.value = value;
      form.closest("details")?.setAttribute("open", "");
      if (kept("focus") === `${form.dataset.draft} ${name}`) input.focus();
    }
  }

  function showAnswer(note) {
    const { words, at } = kept("answer") ?? {};
    if (!words || Date.now() - at > ANSWER_STAYS) return;
    note.textContent = `${new Date(at).toISOString().slice(11, 19)} UTC: ${words}`;
    note.hidden = false;
  }

  async function follow(outcome) {
    if (document.hidden) return;
    const response = await fetch(`state${location.search}`).catch(() => null);
    if (!response?.ok || (await response.json()) === outcome.dataset.state) return;
    // Checked last, since a reload between a top-up and its clear would leave the task as it was.
    if (document.querySelector("button:disabled") || Date.now() - typedAt < TYPING_PAUSE) return;
    const { form, name } = document.activeElement;
    kept("focus", form && document.hasFocus() ? `${form.dataset.draft} ${name}` : null);
    reload();
  }

  async function load(part) {
    const response = await fetch(part.dataset.loads + location.search);
    if (response.ok) part.innerHTML = await response.text();
    else part.textContent = `The ${part.dataset.loads} could not be loaded (${response.status}).`;
  }

  document.addEventListener("DOMContentLoaded", () => {
    within(document, "form[data-draft]").forEach(restore);
    within(document, "#answer").forEach(showAnswer);
    within(document, "#outcome").forEach((outcome) => setInterval(follow, 3000, outcome));
    document.querySelectorAll("[data-loads]").forEach(load);
  });
})();
