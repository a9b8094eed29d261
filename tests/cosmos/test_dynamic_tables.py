"""A dynamic table that dbt replaces with a view. dbt's statements are sent by hand."""

from contextlib import suppress

import pytest
from snowflake.connector.errors import Error

from tests.cosmos.test_replacements import Dbt
from tests.support.deployment import XS

D = "analytics.public.d"


@pytest.mark.parametrize(("query", "kind"), [("select 2 id", "VIEW"), ("select id from missing", "TABLE")])
def test_it_is_dropped_only_once_the_view_is_there(dex, query, kind):
    dex.admin(
        f"create dynamic table d target_lag = downstream warehouse = {XS} initialize = on_schedule as select 1 id"
    )
    dbt = Dbt(dex, has_manifest=False)
    with suppress(Error):
        dbt.thread("model.small.d")(
            f"drop dynamic table if exists {D}", f"create or replace view {D} as {query}"
        )
    dbt.end()
    assert [(row[1], row[4]) for row in dex.admin("show objects in schema analytics.public")] == [("D", kind)]
