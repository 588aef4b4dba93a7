"""A real cluster of two worker processes, on the loopback interface."""

import pytest


@pytest.fixture(scope="session")
def cluster():
    with pytest.importorskip("distributed").LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health and metrics pages.
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    """Make the cluster Dask's scheduler. Without this, a test runs on Dask's threads."""
    with cluster.get_client() as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected
