import pyarrow.compute as pc
import requests

MILLION = "select seq4() n, 'row ' || seq4() note from table(generator(rowcount => 1000000))"


def test_the_connector_reads_a_million_rows(connection):
    cursor = connection.cursor().execute(MILLION)
    assert cursor.rowcount == 1_000_000
    assert len(cursor.get_result_batches()) > 2
    assert cursor.fetchall() == [(n, f"row {n}") for n in range(1_000_000)]


def test_adbc_reads_a_million_rows(adbc):
    with adbc.cursor() as cursor:
        cursor.execute(MILLION)
        table = cursor.fetch_arrow_table()
    assert (table.num_rows, pc.sum(table["N"]).as_py()) == (1_000_000, sum(range(1_000_000)))


def test_a_chunk_needs_its_key_and_no_session(sandbox, connection):
    data = connection.cmd_query("select seq4() from table(generator(rowcount => 4097))", 1, "1")["data"]
    connection.close()
    (chunk,) = data["chunks"]
    assert chunk["url"].startswith(sandbox.plain_url)
    with requests.Session() as http:
        http.trust_env = False
        assert http.get(chunk["url"]).status_code == 403
        assert len(http.get(chunk["url"], headers=data["chunkHeaders"]).content) == chunk["uncompressedSize"]


def test_a_small_result_is_inline(connection):
    data = connection.cmd_query("select seq4() from table(generator(rowcount => 4096))", 1, "1")["data"]
    assert "chunks" not in data
