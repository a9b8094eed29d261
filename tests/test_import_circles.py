"""import-linter leaves out imports under TYPE_CHECKING. In these packages, those make no circle either."""

from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("airflow_dex", cache_dir=None)


@pytest.mark.parametrize("package", ["airflow_dex.core.gate", "airflow_dex.integration"])
def test_no_import_circle_between_files(graph, package):
    files = graph.find_descendants(package)
    imports = {name: graph.find_modules_directly_imported_by(name) & files for name in files}
    assert len(list(TopologicalSorter(imports).static_order())) == len(files) > 5
