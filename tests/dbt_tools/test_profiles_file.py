import traceback

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.dbt_files import ProfilesFile

SECRET = "file-secret"


def password_in(folder, text):
    (path := folder / "profiles.yml").write_text(text)
    profiles = ProfilesFile(path, {"TARGET": "dev"}, {"word": "v"}, "credentials")
    _, fields = profiles.target("p")
    return fields and profiles.render(fields["password"])


def profile(password):
    return (
        f"p:\n  target: \"{{{{ env_var('TARGET') }}}}\"\n  outputs:\n    dev:\n      password: {password}\n"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (profile("\"{{ env_var('PORT', '443') | as_number }}\""), "443"),
        (profile("\"{{ var('word') }}\""), "v"),
        (profile("yes"), True),
        (profile("first\n      password: second"), "second"),
        ("p: {target: other, outputs: {dev: {}}}", None),
        ("", None),
    ],
)
def test_values_are_read_as_dbt_reads_them(tmp_path, text, expected):
    assert password_in(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (profile(f"'{SECRET}"), "not valid YAML"),
        *((profile(f"!!{tag} {SECRET}"), "not valid YAML") for tag in ("int", "bool", "timestamp")),
        (profile(f'"{{{{ 1 {SECRET} }}}}"'), "cannot be rendered"),
        (profile("\"{{ env_var('UNSET') }}\""), "needs the environment variable UNSET"),
        (f"p: {SECRET}", "not laid out"),
        (SECRET, "holds no keys"),
    ],
)
def test_a_refusal_never_quotes_the_file(tmp_path, text, message):
    with pytest.raises(DexRefusal, match=message) as raised:
        password_in(tmp_path, text)
    assert raised.value.code == "credentials"
    assert SECRET not in "".join(traceback.format_exception(raised.value))
