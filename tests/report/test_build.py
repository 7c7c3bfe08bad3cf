"""The files that a report writes, and that users' text stays text in each."""

import base64
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from hypexp.analysis.statistics import Difference, Estimate
from hypexp.console import console
from hypexp.report.build import build_report, print_report
from hypexp.report.tables import Column, Table, to_csv, to_latex
from tests.report.made_up import attack_results, read_csv, report_on, write_run, write_seeds

NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    r"$\frac{1$ & 50%_#",
    "_hidden [bold]{{ 7 * 7 }}",
    "red\x1b[31m\nline",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for position, name in enumerate(NAMES):
        write_seeds(root, [position, position + 1.5], {"model": name}, results={"data/source": NAMES[0]})
    write_run(root, {}, {"model": NAMES[0], "seed": 9}, status="failed", error=NAMES[1])
    return build_report([root], tmp_path_factory.mktemp("report"), quiet=True).parent


def test_every_table_is_csv_and_latex_and_every_figure_png_and_pdf(report):
    stems = [f"tables/digits_train_{name}" for name in ("results", "differences", "recipe")]
    assert {str(path.relative_to(report)) for path in report.rglob("*.*")} == {
        "report.html",
        "tables/runs.csv",
        "tables/left_out.csv",
        *(f"{stem}.{kind}" for stem in stems for kind in ("csv", "tex")),
        *(f"figures/digits_train_models.{kind}" for kind in ("png", "pdf")),
    }
    assert len(read_csv(report / "tables" / "runs.csv")) == 2 * len(NAMES)


def test_the_page_holds_everything_and_runs_nothing(report):
    page = Page(report / "report.html")
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "script" not in page.tags and page.tags.count("img") == 1
    (picture,) = (link for link in page.links if link.startswith("data:image/png"))
    assert (
        base64.b64decode(picture.partition(",")[2])
        == (report / "figures/digits_train_models.png").read_bytes()
    )
    assert all(name in page.text for name in NAMES[:-1]) and r"red\x1b[31m\nline" in page.text


def test_a_spreadsheet_gets_no_formula(report):
    models = {row["model"] for row in read_csv(report / "tables" / "digits_train_results.csv")}
    assert "'=1+1" in models and NAMES[1] in models


def test_latex_gets_no_commands(report):
    text = (report / "tables" / "digits_train_results.tex").read_text(encoding="utf-8")
    assert r"\$\textbackslash{}frac\{1\$ \& 50\%\_\#" in text
    assert text.isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(report, tmp_path):
    tables = "".join(path.read_text(encoding="utf-8") for path in (report / "tables").glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"", capture_output=True
    )
    assert done.returncode == 0, done.stdout[-500:]


def test_the_terminal_gets_no_escapes_or_markup(tmp_path, capsys):
    for name in NAMES[-2:]:
        write_run(tmp_path / "runs", {}, {"model": name}, status="failed", error=name)
    build_report([tmp_path / "runs"], tmp_path / "report")
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and NAMES[-2] in printed and "0 runs counted and 2 left out" in printed


def test_csv_keeps_every_digit_and_gives_each_number_a_column():
    columns = [Column("top1", "top-1", True, 2), Column("gain", "gain", True, 2)]
    rows = [[Estimate(1 / 3, 0.25), Difference(-1.0, (-2.5, 0.5))], [Estimate(2.0), None]]
    assert to_csv(Table("t", "T", columns, rows)).splitlines() == [
        '"top1","top1_std","gain","gain_low","gain_high"',
        "0.3333333333333333,0.25,-1.0,-2.5,0.5",
        '2.0,"","","",""',
    ]
    assert r"0.33 $\pm$ 0.25 & $-$1.00 {[}$-$2.50, +0.50{]} \\" in to_latex(
        Table("t", "T", columns, rows), ""
    )


def test_one_runs_report_reuses_its_figures_and_prints_nothing(report, tmp_path, capsys):
    run = write_run(tmp_path, {"test/top1": 90})
    (run / "figures").mkdir()
    shutil.copyfile(report / "figures" / "digits_train_models.png", run / "figures" / "disk.png")
    page = build_report([run], run / "report", quiet=True)
    assert (page.parent / "figures/digits_train_disk.png").read_bytes() == (
        run / "figures/disk.png"
    ).read_bytes()
    assert capsys.readouterr().out == ""


def test_a_narrow_terminal_cuts_no_number_in_two(tmp_path, capsys, monkeypatch):
    settings = {"experiment_name": "adversarial_training", "dataset.name": "mnist"}
    for seed in (0, 1):
        write_run(
            tmp_path,
            attack_results({0.1: 90 + seed, 0.2: 60 + seed, 0.3: 30 + seed}),
            settings | {"seed": seed},
        )
    monkeypatch.setattr(console, "_width", 60)
    print_report(report_on(tmp_path))
    rows = [
        " ".join(line.split()) for line in capsys.readouterr().out.splitlines() if "clipped_hnn  " in line
    ]
    assert len(rows) > 1
    for pair in ("90.50 ± 0.71 93.34 ± 0.16", "60.50 ± 0.71 74.97 ± 1.02", "30.50 ± 0.71 46.27 ± 1.88"):
        assert sum(pair in row for row in rows) == 1
