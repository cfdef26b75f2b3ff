import numpy as np

from fedtutor_client.training.store import SiteStore


def opened(folder, students="students"):
    store = SiteStore(folder)
    store.open_run("run", students)
    return store


def test_a_restarted_site_finds_the_last_two_rounds_and_the_best(tmp_path):
    store = opened(tmp_path)
    for number in range(1, 8):
        store.save_state(number, {"w": np.array([number])}, best_round=min(number - 1, 3))
    restarted = opened(tmp_path)
    assert [restarted.state_after(number)["w"][0] for number in (3, 6, 7)] == [3, 6, 7]
    assert len(list(tmp_path.glob("state/run/*"))) == 3
    assert opened(tmp_path, "another students").state_after(7) == {}


def test_a_round_played_again_replaces_what_came_after_it(tmp_path):
    store = opened(tmp_path)
    for number, value in [(1, 10), (2, 20), (2, 21)]:
        store.save_state(number, {"w": np.array([value])}, best_round=0)
    assert [opened(tmp_path).state_after(number)["w"][0] for number in (1, 2)] == [10, 21]
