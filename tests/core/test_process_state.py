"""The containers for process-wide state."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from netbuilder.process_state import ContextStack, LRUCache, ThreadState


def call_on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize("seed", range(5))
def test_cache_keeps_the_most_recently_used_keys(seed):
    generator = random.Random(seed)
    capacity = generator.randint(1, 6)
    cache = LRUCache(capacity)
    expected_keys = []
    for _ in range(200):
        key = generator.randrange(10)
        is_hit = cache.get(key) is not None
        assert is_hit == (key in expected_keys)
        if not is_hit:
            cache.add(key, str(key))
        expected_keys = [key, *(other for other in expected_keys if other != key)][:capacity]
        assert cache.list_items() == [(other, str(other)) for other in expected_keys]


def test_cache_keeps_the_first_value_of_a_key():
    cache = LRUCache(2)
    assert cache.add("key", "first") == "first"
    assert cache.add("key", "second") == "first"


def test_override_applies_to_one_thread_and_ends_on_an_error():
    class Options(ThreadState):
        scope = "default"

    options = Options()
    with pytest.raises(KeyError), options.override(scope="inner"):
        assert options.scope == "inner"
        assert call_on_new_thread(lambda: options.scope) == "default"
        raise KeyError
    assert options.scope == "default"


def test_each_thread_has_its_own_context_stack():
    stack = ContextStack[str]()
    stack.push("outer")
    stack.push("inner")
    assert call_on_new_thread(stack.get_innermost) is None
    assert stack.pop() == "inner"
    assert stack.get_innermost() == "outer"
