import pytest


@pytest.fixture
def image(dex, dbt_virtualenv, tmp_path_factory, monkeypatch):
    from tests.cosmos.engines import Image

    return Image(dex, dbt_virtualenv, tmp_path_factory.mktemp("image"), monkeypatch)


@pytest.fixture
def checked_in(dex):
    """Gives the source of a DexProfileConfig over a profiles.yml, whose own credential would log in."""

    def config(arguments="", file="profiles.yml", **more):
        sandbox = dex.sandbox
        target = {"type": "snowflake", "account": sandbox.account, "host": "127.0.0.1", "port": sandbox.port}
        target |= {
            "user": "FROM_FILE",
            "password": "file-secret",
            "database": "analytics",
            "schema": "public",
        }
        path = dex.folder / file
        path.write_text(str({"small": {"target": "prod", "outputs": {"prod": target | more}}}))
        return f"DexProfileConfig('small', 'prod', {str(path)!r}, {arguments})"

    return config
