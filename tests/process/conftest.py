import pytest

from briskfit import limits


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Puts the process in a make-believe cgroup, as making a real one takes privileges."""

    def enter(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
        monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
        limits.total_memory.cache_clear()

    yield enter
    limits.total_memory.cache_clear()
