"""import-linter leaves out imports under TYPE_CHECKING. Those make no circle either."""

from graphlib import TopologicalSorter

import grimp


def test_no_import_circle_between_files():
    graph = grimp.build_graph("airflow_dex", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 500
