import pytest
import snowflake.connector
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from airflow_dex.executions.logins import open_for_client
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.integration.task.options import Options


class Served:
    """A proxy as a task has it, and the stock connector as its client."""

    def __init__(self, dex, **options):
        self.context, parameters = GateContext(), parameters_of(SnowflakeHook())
        gate, account = self.context.gate, self.context.account("snowflake_default", parameters)
        rules = self.context.rules(account, Options(**{"access": "write", **options}))
        self.proxy, self._dex = Proxy(gate), dex
        self.secret = self.proxy.invite(lambda wanted, _: open_for_client(gate, rules, parameters, wanted))
        self.url = f"http://127.0.0.1:{self.proxy.port}"
        dex.closing.callback(self.close)

    def connect(self, **more):
        address = {"host": "127.0.0.1", "port": self.proxy.port, "protocol": "http"}
        connection = snowflake.connector.connect(
            **{"account": "any", "user": "any", "password": self.secret, **address, **more}
        )
        self._dex.closing.callback(connection.close, retry=False)
        return connection

    def close(self):
        self.proxy.close()
        self.context.close()


@pytest.fixture
def serve(dex):
    return lambda **options: Served(dex, **options)
