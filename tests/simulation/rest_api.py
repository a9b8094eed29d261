"""As much of the SQL API and the REST API as a request or a task graph uses, in simulated time."""

from datetime import UTC, datetime
from functools import partial


class RestApi:
    """In place of the hook of one task, in one process."""

    overrides = dict

    def __init__(self, task, process):
        self._task, self._account, self._process, self._step = (
            task,
            task.schedule.account,
            process,
            process.step,
        )

    def execute_query(self, sql, query_tag):
        given, account, network = self.overrides(), self._account, self._task.schedule.network
        fault = network.fault("statement")
        self._step()
        if fault and not fault.is_after:  # Its hook gives up on a silent request after a minute.
            self._process.lose("statement", min(fault.seconds, 60))
            given = given if fault.kind == "slow" else self.overrides()
        self._task.sessions.append(session := account.log_in(given["timeout"], given["warehouse"]))
        query = account.submit(session, sql)
        if sql.startswith("execute task"):
            self._task.graph_run = {"scheduled": account.world.now, "completed": None, "state": "EXECUTING"}
            account.world.spawn(self._run_graph, 0.5)
        if fault and fault.is_after:
            self._process.lose("statement", min(fault.seconds, 60))
        self._step()
        return [query.id]

    def get_sql_api_query_status(self, handle):
        def status():
            query = self._account.queries[int(handle)]
            state = "running" if query.end is None else "success" if query.ok else "error"
            return {
                "status": state,
                "message": f"{query.message} Code: {query.code}",
                "statement_handles": [],
            }

        return self._process.call("status", status)

    def cancel_queries(self, handles):
        for handle in handles:
            self._process.call(
                "cancel", partial(self._account.cancel, self._account.queries[int(handle)].session)
            )

    def get(self, path, query, role, warehouse):
        account, run = self._account, self._task.graph_run
        self._step()
        if account.readings["graph_calls"] == "wake":
            self._task.sessions.append(session := account.log_in(60, warehouse))
            account.send(account.world, session, "insert into history select 0.05")
        row = {"run_id": int(run["scheduled"] * 1000), "state": run["state"]}
        row |= {f"{key}_time": self._written(run[key]) for key in ("scheduled", "completed")}
        self._step()
        return [row] if path.endswith("complete-graphs") == bool(run["completed"]) else []

    def _written(self, at):
        reading = self._account.readings["graph_times"]
        if not at:
            return None
        time = datetime.fromtimestamp(at - 8 * 3600 * (reading == "local"), UTC)
        return (time if reading == "offset" else time.replace(tzinfo=None)).isoformat()

    def _run_graph(self):
        task, account, ok = self._task, self._account, True
        for sql in task.steps:
            task.sessions.append(session := account.log_in(task.step_timeout, task.warehouse))
            account.graph_steps[".".join(task.root)] = session
            ok = ok and account.send(account.world, session, sql).ok
        task.graph_run |= {"completed": account.world.now, "state": "SUCCEEDED" if ok else "FAILED"}
