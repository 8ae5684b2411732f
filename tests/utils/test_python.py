from functools import partial

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.utils import python


class Kettle:
    boils = 0

    @python.memoizemethod_noargs
    def boil(self):
        self.boils += 1
        return self.boils

    def pour(self, cups, milk=False):
        """Has a signature."""


class HelperTests(SynchronousTestCase):
    def test_text_and_bytes(self):
        self.assertEqual([python.to_bytes("é", "latin-1"), python.to_bytes(b"a")], [b"\xe9", b"a"])
        self.assertEqual([python.to_unicode(b"\xc3\xa9"), python.to_unicode("a")], ["é", "a"])
        self.assertRaises(TypeError, python.to_bytes, 1)
        self.assertRaises(TypeError, python.to_unicode, None)

    def test_collections(self):
        self.assertEqual(python.flatten([1, ["ab", (2, [b"c"])]]), [1, "ab", 2, b"c"])
        self.assertEqual(python.unique("bAaB", key=str.lower), ["b", "A"])
        self.assertEqual(python.without_none_values({"a": None, "b": 0}), {"b": 0})
        self.assertEqual(python.without_none_values((None, 0)), (0,))

    def test_the_last_match(self):
        text = "ab ab" + " " * 5000
        self.assertEqual(python.re_rsearch("ab", text, chunk_size=1), (3, 5))
        self.assertIsNone(python.re_rsearch("c", text, chunk_size=1))

    def test_memoized_for_each_object(self):
        first, second = Kettle(), Kettle()
        second.boils = 5
        self.assertEqual([first.boil(), first.boil(), second.boil()], [1, 1, 6])

    def test_signatures(self):
        self.assertEqual(python.get_func_args(Kettle.pour, stripself=True), ["cups", "milk"])
        self.assertEqual(python.get_func_args(partial(Kettle().pour, milk=True)), ["cups"])
        self.assertEqual(python.get_spec(Kettle.pour), (["self", "cups"], {"milk": False}))
        self.assertEqual(python.global_object_name(Kettle.pour), f"{__name__}.Kettle.pour")

    def test_equal_attributes(self):
        self.assertTrue(python.equal_attributes(1, 1 + 2j, ["real", bool]))
        self.assertFalse(python.equal_attributes(1, 1 + 2j, ["imag"]))
        self.assertFalse(python.equal_attributes(1, 1, ["missing"]))

    def test_a_chain_can_grow_while_it_is_read(self):
        chain = python.MutableChain([1], [], [2])
        self.assertEqual(next(chain), 1)
        chain.extend([3])
        self.assertEqual(list(chain), [2, 3])

    def test_an_async_chain_takes_both_kinds(self):
        async def two():
            yield 2

        async def read():
            chain = python.MutableAsyncChain([1], two())
            chain.extend([3])
            return [value async for value in chain]

        self.assertEqual(self.successResultOf(Deferred.fromCoroutine(read())), [1, 2, 3])
