import gc

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.utils.datatypes import (
    CaseInsensitiveDict,
    CaselessDict,
    LocalCache,
    LocalWeakReferencedCache,
    SequenceExclude,
)


class Key:
    """Can be referred to weakly."""


class ContainerTests(SynchronousTestCase):
    def test_case_insensitive_dict_keeps_the_last_spelling(self):
        original = CaseInsensitiveDict({"tea": 1, "Cup": 2})
        twin = original.copy()
        twin["TEA"] = 3
        del twin["cup"]
        self.assertEqual((dict(twin), original["TEA"], original["cUP"]), ({"TEA": 3}, 1, 2))

    def test_caseless_dict_lowers_keys(self):
        mapping = CaselessDict([("Tea", 1)]).copy()
        self.assertEqual(
            (dict(mapping), mapping.get("TEA"), mapping.get("a", 2)), ({"tea": 1}, 1, 2)
        )

    def test_local_cache_drops_the_oldest(self):
        cache = LocalCache(limit=2)
        cache.update(a=1, b=2, c=3)
        self.assertEqual(dict(cache), {"b": 2, "c": 3})

    def test_weak_cache(self):
        cache, keys = LocalWeakReferencedCache(limit=2), [Key(), Key(), Key()]
        cache.update({keys[0]: 0, keys[1]: 1, keys[2]: 2})
        cache[None] = 3
        self.assertEqual([cache[key] for key in [*keys, None]], [None, 1, 2, None])
        keys.clear()
        gc.collect()
        self.assertEqual(len(cache), 0)

    def test_sequence_exclude(self):
        errors = SequenceExclude(range(200, 300))
        self.assertEqual([200 in errors, 404 in errors], [False, True])
