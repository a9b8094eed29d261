"""Drives the tries of one task by hand, to stop between the steps that `dag.test()` runs in one go."""

import asyncio
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.bases.operator import TriggerFailureReason
from airflow.sdk.exceptions import TaskDeferred


class Store(dict):
    """The calls of Airflow's task state store."""

    set = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)


class Tries:
    def __init__(self, kind, **arguments):
        self._kind, self._always, self._number = kind, arguments, 0
        self.store, self.xcoms = Store(), {}

    @property
    def ledger(self):
        return self.xcoms["dex_ledger"]

    def execute(self, **arguments):
        self._number, self._arguments = self._number + 1, self._always | arguments
        context = self._start()
        return self.operator.execute(context)

    def defer(self, **arguments):
        """Returns the trigger."""
        with pytest.raises(TaskDeferred) as deferred:
            self.execute(deferrable=True, **arguments)
        self._method = deferred.value.method_name
        return deferred.value.trigger

    def fire(self, trigger):
        """Runs a copy of the trigger, as a triggerer does, and returns its event."""
        copy = type(trigger)(**trigger.serialize()[1])

        async def first_event():
            return await anext(copy.run())

        return asyncio.run(first_event()).payload

    def resume(self, event):
        context = self._start()
        return self.operator.resume_execution(self._method, {"event": event}, context)

    def time_out(self):
        context = self._start()
        self.operator.resume_execution("__fail__", {"error": TriggerFailureReason.TRIGGER_TIMEOUT}, context)

    def _start(self):
        self.operator = self._kind(task_id="t", dag=DAG("by_hand"), **self._arguments)
        ti = SimpleNamespace(
            dag_id="by_hand", run_id="run", task_id="t", map_index=-1, try_number=self._number
        )
        ti.xcom_push = lambda key, value: self.xcoms.update({key: value})
        return {"ti": ti, "task_state_store": self.store}
