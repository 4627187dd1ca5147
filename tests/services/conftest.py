import pytest

from tests.support import custodians


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    with custodians.minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture
def bucket(s3_url, monkeypatch):
    for name, value in custodians.AWS.items():
        monkeypatch.setenv(name, value)
    return custodians.Bucket(s3_url)


@pytest.fixture
async def authority(tmp_path):
    async with custodians.Authority(tmp_path / "authority") as serving:
        yield serving
