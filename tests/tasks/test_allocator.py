import gc
import weakref

from t7port.tasks.allocator import without_collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_made_without_the_collector_is_collected_later():
    with without_collector():
        assert not gc.isenabled()
        garbage = weakref.ref(Cycle())
    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


def test_what_the_caller_froze_stays_frozen():
    cycle = Cycle()
    frozen = weakref.ref(cycle)
    gc.freeze()
    del cycle
    try:
        with without_collector():
            pass
        gc.collect()
        assert frozen() is not None
    finally:
        gc.unfreeze()
