import pytest


@pytest.fixture
def no_figures(monkeypatch):
    """Figures are most of a small job's time."""
    drawers = {"attack": ("draw_examples", "draw_eps_curve"), "ood": ("draw_histograms", "draw_roc_curves")}
    for command, names in drawers.items():
        for name in (*names, "save_figure"):
            monkeypatch.setattr(f"hypexp.commands.{command}.{name}", lambda *args, **kwargs: None)
