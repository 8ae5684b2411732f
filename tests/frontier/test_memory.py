import random
from collections import Counter
from unittest.mock import Mock

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.frontier.base import OneSlot, Order
from crawlkit.frontier.memory import MemoryFrontier, SlotQueues


class CountingSlots:
    def __init__(self, limit):
        self.limit = limit
        self.loads = Counter()
        self.questions = 0

    def has_room(self, key):
        self.questions += 1
        return self.loads[key] < self.limit

    def load(self, key):
        return self.loads[key]


class SlotQueuesTests(SynchronousTestCase):
    def test_agrees_with_a_search_of_every_request(self):
        for seed in range(40):
            dice, slots, by_load = random.Random(seed), CountingSlots(2), seed % 2 == 0
            queues, model = SlotQueues(slots, by_load), []
            for turn in dice.sample(range(1000), 400):
                key, move = dice.choice("abcde"), dice.random()
                if move < 0.4:
                    model.append((key, dice.randint(-1, 1), turn))
                    queues.push(*model[-1], model[-1])
                elif move < 0.75:
                    best = min(
                        (each for each in model if slots.loads[each[0]] < 2),
                        key=lambda each: (-each[1], slots.loads[each[0]] * by_load, each[2]),
                        default=None,
                    )
                    self.assertEqual(queues.pop(), best, seed)
                    if best:
                        model.remove(best)
                        slots.loads[best[0]] += 1
                elif move < 0.98 and slots.loads[key]:
                    slots.loads[key] -= 1
                    queues.slot_freed(key)
                elif key in queues.queues and move >= 0.98:
                    self.assertCountEqual(queues.remove(key), [m for m in model if m[0] == key])
                    model = [each for each in model if each[0] != key]
                self.assertEqual(queues.size, len(model))

    def test_a_full_slot_is_asked_once(self):
        slots = CountingSlots(0)
        queues = SlotQueues(slots, by_load=True)
        for number in range(1000):
            queues.push(str(number % 100), 0, number, number)
            self.assertIsNone(queues.pop())
        self.assertEqual(slots.questions, 100)

    def test_outdated_heads_do_not_pile_up(self):
        queues = SlotQueues(CountingSlots(1), by_load=True)
        for number in range(1, 5000):
            queues.push("low", -1, -number, number)
            queues.push("high", 0, number, number)
            queues.pop()
        self.assertLess(len(queues._heap), 50)


class Callbacks:
    def one(self):
        pass

    def two(self):
        pass

    def __eq__(self, other):
        return True


class SharedMethodTests(SynchronousTestCase):
    def setUp(self):
        self.frontier = MemoryFrontier(OneSlot(), Order(), Mock())

    def test_a_run_of_requests_holds_one_bound_method(self):
        owner = Callbacks()
        requests = [Request("data:,", owner.one, errback=owner.two) for _ in range(3)]
        for request in requests:
            self.frontier.push(request)
        self.assertEqual(len({id(request.callback) for request in requests}), 1)
        self.assertEqual(len({id(request.errback) for request in requests}), 1)

    def test_every_request_keeps_its_function_and_its_object(self):
        dice, owners = random.Random(0), (Callbacks(), Callbacks())

        def pick():
            owner = dice.choice(owners)
            return dice.choice([owner.one, owner.two, None, print])

        def parts(*functions):
            return [(id(getattr(f, "__self__", f)), getattr(f, "__func__", f)) for f in functions]

        for _ in range(300):
            callback, errback = pick(), pick()
            self.frontier.push(Request("data:,", callback, errback=errback))
            request = self.frontier.pop()
            self.assertEqual(parts(request.callback, request.errback), parts(callback, errback))
