import pytest

from hypexp.trees.embedding import prototypes as embedding
from tests.trees.trees import DIGITS, write_links


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(embedding, "STEPS", 10)
    yield
    embedding._embed_tree.cache_clear()


@pytest.fixture
def digit_tree(tmp_path):
    return "taxonomy=file", f"taxonomy.path={write_links(tmp_path / 'links.csv', DIGITS.items())}"
