import threading

from fedtutor_common.runtime import priority


def test_a_loop_waits_for_urgent_work_elsewhere_but_not_for_its_own(monkeypatch):
    monkeypatch.setattr(priority, "LONGEST_WAIT_SECONDS", 60)
    done = []
    loop = threading.Thread(target=lambda: done.extend(priority.giving_way("loop")))
    with priority.urgent():
        loop.start()
        loop.join(0.05)
        done.extend(priority.giving_way(["urgent"]))
    loop.join()
    assert done == ["urgent", *"loop"]


def test_urgent_work_without_end_does_not_stop_a_loop():
    with priority.urgent():
        loop = threading.Thread(target=lambda: sum(priority.giving_way(range(1000))))
        loop.start()
        loop.join(60)
        assert not loop.is_alive()
