import pytest


@pytest.fixture(autouse=True, scope="package")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTADA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
