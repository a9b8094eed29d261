// The two ways out, and the advice, which loads after the page.
(() => {
  async function post(address, body) {
    const headers = { "Content-Type": "application/json", "X-Requested-With": "dex" };
    const response = await fetch(address, { method: "POST", headers, body: JSON.stringify(body) });
    const answer = await response.json().catch(() => ({}));
    if (response.ok) return answer;
    throw new Error(typeof answer.detail === "string" ? answer.detail : `Airflow answered ${response.status}.`);
  }

  const actions = {
    async "top-up"(fields) {
      await post(`top-up${location.search}`, fields);
      location.reload();
      return "Topped up.";
    },
    async clear({ dag_id, run_id, task_id, map_index }) {
      const { total_entries } = await post(`../api/v2/dags/${encodeURIComponent(dag_id)}/clearTaskInstances`, {
        dag_run_id: run_id,
        task_ids: [map_index < 0 ? task_id : [task_id, Number(map_index)]],
        include_downstream: true,
        only_failed: true,
        dry_run: false,
      });
      if (!total_entries) throw new Error("The task has not failed: it may be skipped, or wait for a retry or an approval.");
      return "Cleared. Airflow will run it again.";
    },
  };

  document.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target;
    const [button, output] = [form.querySelector("button"), form.querySelector("output")];
    button.disabled = true;
    try {
      output.textContent = await actions[form.dataset.action](Object.fromEntries(new FormData(form)));
      output.className = "";
    } catch (error) {
      output.textContent = error.message;
      output.className = "error";
      button.disabled = false;
    }
  });

  const advice = document.getElementById("advice");
  if (advice) {
    fetch("advice").then(async (response) => {
      if (response.ok) advice.innerHTML = await response.text();
      else advice.textContent = `The advice could not be loaded (${response.status}).`;
    });
  }
})();
