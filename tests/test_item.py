import pickle
from collections import defaultdict

from itemadapter import ItemAdapter
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Field, Item
from tests.support import run_python


class Tea(Item):
    name = Field()
    tags = Field(serializer=list)


class ItemTests(SynchronousTestCase):
    def test_is_a_mapping_of_what_was_set(self):
        tea = Tea({"name": "Assam"}, tags=[])
        del tea["tags"]
        self.assertEqual(
            (dict(tea), len(tea), repr(tea)), ({"name": "Assam"}, 1, "{'name': 'Assam'}")
        )
        self.assertEqual(vars(tea), {"_values": {"name": "Assam"}})

    def test_mistakes_are_named(self):
        self.assertIn("nmae", str(self.assertRaises(KeyError, Tea, nmae="Assam")))
        self.assertIn(
            "item['name']", str(self.assertRaises(AttributeError, getattr, Tea(), "name"))
        )
        self.assertRaises(AttributeError, setattr, Tea(), "name", "Assam")

    def test_fields_are_inherited_in_order(self):
        class Priced(Item):
            price = Field()
            name = Field(source="label")

        class Offer(Tea, Priced):
            keys = Field()
            tags = None

        self.assertEqual(list(Offer.fields.items()), [("price", {}), ("name", {}), ("keys", {})])
        self.assertEqual(dict(Offer(keys=1)), {"keys": 1})
        self.assertEqual(list(Tea.fields), ["name", "tags"])

    def test_a_class_may_bring_its_own_fields_dict(self):
        class Loose(Item):
            fields = defaultdict(Field, a=Field())

        class Looser(Loose):
            b = Field()

        self.assertEqual((list(Loose.fields), list(Looser.fields)), (["a"], ["a", "b"]))
        self.assertEqual(Looser.fields["c"], {})

    def test_copies(self):
        tea = Tea(tags=["black"])
        shallow, deep, thawed = tea.copy(), tea.deepcopy(), pickle.loads(pickle.dumps(tea))
        tea["tags"].append("malty")
        tea["name"] = "Assam"
        self.assertEqual(shallow, {"tags": ["black", "malty"]})
        self.assertEqual([deep, thawed], [Tea(tags=["black"])] * 2)

    def test_itemadapter_knows_it(self):
        adapter = ItemAdapter(Tea(name="Assam"))
        self.assertEqual(adapter.asdict(), {"name": "Assam"})
        self.assertEqual(adapter.get_field_meta("tags"), {"serializer": list})
        self.assertEqual(ItemAdapter.get_field_names_from_class(Tea), ["name", "tags"])

    def test_itemadapter_knows_it_under_the_alias_whichever_comes_first(self):
        alias = "import crawlkit.compat; crawlkit.compat.install(); import scrapy"
        define = "class Tea(scrapy.Item): pass"
        for steps in ([alias, define, "import itemadapter"], ["import itemadapter", alias, define]):
            code = "\n".join([*steps, "print(itemadapter.is_item(Tea()))"])
            self.assertEqual(run_python(code).stdout, "True\n")
