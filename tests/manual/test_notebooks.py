import nbclient
import nbformat
import pytest

from support.commands import QUICK_JVM, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("servers")
@pytest.mark.parametrize(
    ("notebook", "last_output"),
    [("payments", "<td>XTS</td><td>1000.00</td>"), ("air_quality", "agree on all"), ("revenue", "The sinks agree")],
)
def test_a_notebook_runs_to_its_end_with_a_plot(notebook, last_output, tmp_path, monkeypatch):
    (tmp_path / "twinspark.toml").write_text(f'spark."spark.driver.extraJavaOptions" = "{QUICK_JVM}"')
    monkeypatch.setenv("TWINSPARK_CONFIG", str(tmp_path / "twinspark.toml"))
    document = nbformat.read(ROOT / "notebooks" / f"{notebook}.ipynb", as_version=4)

    nbclient.execute(document, cwd=ROOT / "notebooks", timeout=600)

    nbformat.write(document, tmp_path / "executed.ipynb")
    shown = [output.data for cell in document.cells for output in cell.get("outputs", []) if "data" in output]
    assert any("image/png" in each for each in shown)
    assert last_output in shown[-1]["text/html"]
