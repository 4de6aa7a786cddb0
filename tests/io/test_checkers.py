"""One small model in PRISM's, Storm's and DRN syntax.

From state 0, `safe` costs 3 and reaches the goal 2. `risky` costs 1 and reaches it with
probability 1/2, stays with 1/4, and falls into the deadlock 1 with 1/4.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpopt as dp

PRISM = {
    "m.tra": "# Transitions (MDP)\n3 3 5\n0 0 2 1 safe\n0 1 2 0.5 risky\n0 1 0 1/4 risky\n"
    "0 1 1 0.25 risky\n2 0 2 1\n",
    "m.lab": '# Labels\n0="init" 1="deadlock" 2="goal"\n0: 0\n2: 2\n',
    "m.sta": "(x,won)\n0:(0,false)\n1:(1,false)\n2:(1,true)\n",
    "m1.srew": '# Reward structure "fuel"\n3 1\n0 1\n',
    "m1.trew": '# Reward structure "fuel"\n3 3 1\n0 0 2 2\n',
    "m2.trew": "3 3 1\n0 1 0 8\n",
}
ROW_FORM = PRISM | {"m.tra": "3 3 5\n0 1:2 safe\n0 0.5:2 0.25:0 0.25:1 risky\n2 1:2\n"}
STORM = {
    "m.tra": "mdp\n0 0 2 1 \n0 1 0 0.25 \n0 1 1 0.25 \n0 1 2 0.5 \n2 0 2 1 \n",
    "m.lab": "#DECLARATION\ninit goal\n#END\n0 init\n2 goal\n",
    "m.fuel.state.rew": "0 1\n",
    "m.fuel.trans.rew": "0 0 2 2\n",
}
DRN = {
    "m.drn": "// A comment\n@type: MDP\n@parameters\n\n@placeholders\n$q : 1/4\n@reward_models\n"
    "fuel wear\n@nr_states\n3\n@nr_choices\n4\n@model\nstate 0 [1, 0] init\n"
    "\taction safe [2, 0]\n\t\t2 : 1\n\taction risky [0, 2]\n\t\t0 : $q\n\t\t1 : $q\n\t\t2 : 0.5\n"
    'state 1 deadlock\n\taction __NOLABEL__\n\t\t1 : 1\nstate 2 [0, 0] goal "at home"\n'
    "\taction __NOLABEL__ [0, 0]\n\t\t2 : 1\n"
}
ROW_FORM |= {"m1.trew": "3 3 1\n0 2:2 safe\n0\n2\n", "m2.trew": "3 3 1\n0\n0 8:0\n2\n"}
PEXP = {
    "m.pexp": f"{PRISM['m.tra']}\n# States\n{PRISM['m.sta']}\n{PRISM['m.lab']}\n"
    '# Reward structure "fuel"\n# State rewards\n3 1\n0 1\n\n'
    '# Reward structure "fuel"\n# Transition rewards\n3 3 1\n0 0 2 2\n\n'
    "# State rewards\n3 0\n\n# Transition rewards\n3 3 1\n0 1 0 8\n"
}
DIALECTS = {"prism": PRISM, "rows": ROW_FORM, "pexp": PEXP, "storm": STORM, "drn": DRN}


def written(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    return folder / next(iter(files))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_rewards_and_reachability(tmp_path, dialect):
    path = written(tmp_path, DIALECTS[dialect])

    def best(criterion, terminal="goal", **objective):
        return dp.solve(dp.read(path, terminal=terminal, **objective), criterion).objective

    assert best(dp.Total(must_stop=True), cost="fuel") == pytest.approx(3)
    assert best(dp.Total(), ["goal", "deadlock"], cost="fuel") == pytest.approx(4 / 3)
    assert best(dp.Total(), reward="reach") == pytest.approx(1)
    assert best(dp.Total(), "2", cost="reach") == pytest.approx(2 / 3)
    assert best(dp.FiniteHorizon(2), cost="reach") == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("files", "metric"), [(PRISM, "2"), (ROW_FORM, "2"), (PEXP, "2"), (DRN, "wear")]
)
def test_other_structures_are_metrics(tmp_path, files, metric):
    path = written(tmp_path, files)
    solution = dp.solve(dp.read(path, terminal="goal", cost="fuel"), dp.Total())
    assert solution.policy[0] == "risky"
    labels = ["reach", "goal", *["at home"] * (files is DRN)]
    assert solution.metrics.to_dict() == pytest.approx(
        {metric: 8 / 3} | dict.fromkeys(labels, 2 / 3)
    )
    with pytest.raises(dp.ModelError, match=f"--cost NAME.*fuel, {metric}, reach"):
        dp.read(path)


def test_variables_and_labels(tmp_path):
    states = dp.io.read_states(written(tmp_path, PRISM))
    assert states.query("x == 1 and not won").index.tolist() == [1]
    assert states["deadlock"].tolist() == [False, True, False]


def test_a_chain_and_repeated_action_names(tmp_path):
    chain = written(tmp_path, {"c.tra": "2 3\n0 0 0.5\n0 1 0.5\n1 1 1\n", "c.trew": "2 1\n0 0 4\n"})
    assert dp.solve(dp.read(chain, start=0), dp.Total()).objective == pytest.approx(4)
    twice = written(tmp_path, {"t.tra": "2 2 2\n0 0 0 1 go\n0 1 1 1 go\n"})
    assert dp.read(twice, terminal=1).actions(0) == ["go 0", "go 1"]


@pytest.mark.parametrize("names", [("m", "m.big"), ("m", "m2"), ("m", "m1"), ("m1", "m11")])
@pytest.mark.parametrize("tags", [[""], ["1", "2"]])
def test_another_models_rewards_are_left_alone(tmp_path, names, tags):
    for paid, name in enumerate(names, 1):
        rewards = {f"{name}{t}.srew": f'# Reward structure "r{t}"\n1 1\n0 {paid}\n' for t in tags}
        written(tmp_path, {f"{name}.tra": "1 1 1\n0 0 0 1\n"} | rewards)
    for paid, name in enumerate(names, 1):
        mdp = dp.read(tmp_path / f"{name}.tra", cost=f"r{tags[0]}")
        assert [mdp.amounts, *mdp.metrics.values()] == [paid] * len(tags)


@pytest.mark.parametrize(
    ("names", "unnamed"), [("fuel  ", 8 / 3), ("fuel", 8 / 3), (" fuel ", 4 / 3)]
)
def test_a_reward_structure_with_no_name(tmp_path, names, unnamed):
    path = written(tmp_path, {"m.drn": DRN["m.drn"].replace("fuel wear", names)})
    mdp = dp.read(path, terminal=["goal", "deadlock"], cost="rewards")
    assert dp.evaluate(mdp, dp.Total(), {0: "risky"}).objective == pytest.approx(unnamed)


def test_a_label_to_reach_to_avoid_or_to_count(tmp_path):
    """The quick way to the goal, 2, passes the hazard, 1; the other succeeds half the time."""
    moves = "0 0 1 1 quick\n0 1 2 0.5 around\n0 1 3 0.5 around\n1 0 2 1\n2 0 0 1\n3 0 0 1\n"
    labels = '0="init" 1="hazard" 2="goal" 3="lost"\n0: 0\n1: 1\n2: 2\n3: 3\n'
    path = written(tmp_path, {"m.tra": f"4 5 6\n{moves}", "m.lab": labels})

    def best(criterion, limits=(), **options):
        return dp.solve(dp.read(path, **options), criterion, subject_to=limits).objective

    assert best(dp.Total(), terminal=["goal", "lost"], reward="goal") == pytest.approx(1)
    assert best(dp.Total(), terminal=["goal", "lost", "hazard"], reward="goal") == pytest.approx(
        0.5
    )
    assert best(
        dp.Total(), ["hazard <= 0.2"], terminal=["goal", "lost"], reward="goal"
    ) == pytest.approx(0.6)
    assert best(dp.Average(), reward="goal") == pytest.approx(1 / 3)
    assert best(dp.Average(), cost="goal") == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    ("files", "name", "old", "new", "cause"),
    [
        (PRISM, "m.tra", "2 0 2 1\n", "", "cut off"),
        (PRISM, "m.tra", "0 0 2 1", "0 0 7 1", r"m.tra, line 3: A target .* below 3"),
        (PRISM, "m.tra", "3 3 5", "3 3 5 2", "Only MDPs"),
        (PRISM, "m.tra", "3 3 5", "2000000000 3 5", "too many"),
        (PRISM, "m.tra", "0.5", "0.4", "add to 0.9"),
        (PRISM, "m.lab", "goal", "gaol", "Did you mean 'gaol'"),
        (PRISM, "m.lab", "0: 0", "2: 0", "itself terminal"),
        (PRISM, "m2.trew", "0 1 0 8", "0 2 2 8", "m2.trew, line 2: The model has no such"),
        (PRISM, "m2.trew", "3 3 1", '# Reward structure "fuel"\n3 3 1', "both hold the rewards"),
        (PEXP, "m.pexp", "0 1 0 8", "0 2 2 8", "m.pexp, line 35: The model has no such"),
        (STORM, "m.lab", "2 goal", "2 home", "not declared"),
        (DRN, "m.drn", "MDP", "CTMC", "MDP or DTMC"),
        (DRN, "m.drn", "[2, 0]", "[2]", "line 15: There are 1 rewards for 2"),
    ],
)
def test_refusals(tmp_path, files, name, old, new, cause):
    path = written(tmp_path, files | {name: files[name].replace(old, new)})
    with pytest.raises(dp.ModelError, match=cause):
        dp.read(path, terminal="goal", reward="reach")


PIECES = st.sampled_from([*' \n:-/.0129[],"$#@²٣', "nan", "1e99", "9" * 30, "state 1", "action a"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(dialect=st.sampled_from(list(DIALECTS)), data=st.data())
def test_any_input_gives_a_model_or_an_error(tmp_path_factory, dialect, data):
    files = dict(DIALECTS[dialect])
    for name in data.draw(st.lists(st.sampled_from(list(files)), min_size=1, max_size=3)):
        at, cut = data.draw(st.tuples(st.integers(0, len(files[name])), st.integers(0, 12)))
        added = "".join(data.draw(st.lists(PIECES, max_size=3)))
        files[name] = files[name][:at] + added + files[name][at + cut :]
    path = written(tmp_path_factory.mktemp("fuzz"), files)
    try:
        mdp = dp.read(path, terminal="goal", cost="fuel")
    except dp.DpoptError:
        return
    assert mdp.transitions.sum(axis=1) == pytest.approx(1)
