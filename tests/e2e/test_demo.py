import re

from support.programs import run


def test_the_demo_shows_three_turns_warm_and_cold(real_model):
    demo = run("reprise", "demo", "--model", real_model)
    assert demo.returncode == 0, demo.stderr
    assert demo.stderr == ""
    assert len(re.findall(r"worker 127\S+ on ", demo.stdout)) == 2
    assert "Tokyo" in demo.stdout

    def rows(kind):
        return re.findall(rf"{kind} +127\S+ +(\d+) of \d+ +[\d.]+ m?s +(\w{{16}})", demo.stdout)

    warm, cold = rows("warm"), rows("cold")
    assert [int(cached) > 0 for cached, _ in warm] == [False, True, True]
    assert cold == [("0", digest) for _, digest in warm]
    assert demo.stdout.count("The digests are equal") == 3


def test_the_demo_says_why_it_cannot_start(tmp_path):
    demo = run("reprise", "demo", "--model", tmp_path)
    assert demo.returncode == 1
    assert "config.json" in demo.stderr
