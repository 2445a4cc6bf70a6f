import pytest
from text.template.rendering import Probe


@pytest.fixture(scope="module")
def probe(build_dir, tmp_path_factory):
    with Probe(build_dir / "tests" / "template_probe", tmp_path_factory.mktemp("empty")) as probe:
        yield probe
