import json
import subprocess
import sys

import pytest

from tgl_flower.experiment.cli import main
from tgl_flower.protocols import Tiered
from tgl_flower.strategy import TGL

LIMITS = ["plan", "--leaves", "12", "--max-relay-load", "12"]


def test_the_printed_lines_run_the_first_configuration(capsys, tmp_path):
    assert main([*LIMITS, "--json"]) == 0
    best = json.loads(capsys.readouterr().out)[0]
    assert main(LIMITS) == 0
    *_, command, python = capsys.readouterr().out.splitlines()

    names = {"TGL": TGL}
    exec(python.strip(), names)
    budgets = (best[key] for key in ("num_relays", "push_budget", "gossip_budget", "pull_budget"))
    assert names["strategy"].protocol_for(12) == Tiered(*budgets, sampling=best["sampling"])
    assert main([*command.split()[1:], "num_rounds=1", f"out={tmp_path / 'run'}"]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["edges_per_round"] == best["edges"]
    assert summary["theory"]["beta_tgl"] == best["contraction"]
    assert summary["theory"]["beta_prime"] == best["drift"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--leaves 100 --max-edges 50", "raise --max-edges to 101"),
        ("--leaves 0", "--leaves=0 is out of range"),
        ("--leaves 9 --max-leaf-load -1", "--max-leaf-load=-1 is out of range"),
        ("--leaves 9 --relay-failures -1", "--relay-failures=-1 is out of range"),
        ("--leaves 9 --top 0", "--top=0 is out of range"),
        ("--leaves 9 --sampling even", "Choose from: random, balanced"),
    ],
)
def test_bad_limits_are_refused_in_the_commands_own_words(line, words, capsys):
    assert main(["plan", *line.split()]) == 2
    assert words in capsys.readouterr().err


def test_a_stray_word_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*LIMITS, "max_edges=30"])
    assert "does not take max_edges=30" in capsys.readouterr().err


def test_planning_loads_neither_pytorch_nor_flower():
    script = (
        f"import sys; from tgl_flower.experiment.cli import main; assert main({LIMITS}) == 0;"
        "assert not {'torch', 'flwr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
