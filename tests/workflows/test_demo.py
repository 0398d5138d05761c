import pytest

import edgeplant
from edgeplant.store.study import read_study
from edgeplant.tuning import demo
from edgeplant.tuning.trial_runner import TrialRunner


@pytest.fixture(autouse=True)
def brief_and_offline(tmp_path, monkeypatch):
    """The demo then ends by its work, however slow the machine."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.chdir(tmp_path)
    brief = {"search.trials": 2, "train.epochs": 2, "model.stages": 1, "model.imgsz": 32, "export.max_drop": 100}
    monkeypatch.setattr(demo, "SETTINGS", demo.SETTINGS | brief)


@pytest.mark.long
@pytest.mark.usefixtures("guessers_count")
def test_the_demo_needs_no_download_says_that_it_is_synthetic_and_resumes_after_ctrl_c(cli, tmp_path, monkeypatch):
    run = TrialRunner.run

    def interrupted(runner, number, *others):
        if number == 2:
            raise KeyboardInterrupt
        return run(runner, number, *others)

    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "run", interrupted)
        assert "The same command goes on with it" in cli("demo").stderr
    result = cli("demo")
    assert len(read_study(tmp_path / "edgeplant-demo" / "study").trials) == 2
    assert "synthetic" in result.stdout
    assert "synthetic" in (tmp_path / result.stdout.rpartition("Report: ")[2].splitlines()[0]).read_text()
    assert edgeplant.load("edgeplant-demo/study/best").classes == ("blight", "healthy", "mildew", "rust")
    assert demo.default_folder().name == "edgeplant-demo-2"  # since that one is finished


def test_the_demo_refuses_a_folder_with_other_files(cli, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("")
    assert "is not empty" in cli("demo", "--out", "mine", code=1).stderr
