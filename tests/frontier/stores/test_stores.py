"""The contract of `Store`, on both that are kept outside the process."""

import math
import random
import time

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.frontier.job.dedupe import digest
from crawlkit.frontier.job.prefetch import rank_of
from crawlkit.frontier.stores.base import WHOLE_SLOT, Batch, Entry, LeaseQuery, SessionLost, Status
from tests.frontier.support import InRedis, InSqlite

LONG = 600


def request(name, turn=0, slot="a", priority=0, keys=()):
    return Entry(
        name.encode(), tuple(digest(key.encode()) for key in keys), slot, rank_of(priority, turn)
    )


def names(reply):
    return [stored.data.decode() for stored in reply.leased]


class StoreContract:
    def worker(self, name, lease=LONG):
        store = self.store(create=True)
        store.join(name, lease)
        return lambda **fields: store.exchange(name, Batch(**fields))

    def test_requests_leave_by_priority_and_then_turn(self):
        send = self.worker("w")
        entries = [
            request("late", 5),
            request("lowest", 0, priority=-(10**30)),
            request("early", -5),
            request("highest", 9, priority=10**30),
        ]
        reply = send(entries=entries, query=LeaseQuery(9, 9))
        self.assertEqual(names(reply), ["highest", "early", "late", "lowest"])
        self.assertEqual((reply.queued, reply.unfinished), (0, 4))

    def test_a_query_bounds_each_slot(self):
        send = self.worker("w")
        send(entries=[request(f"{s}{n}", n * 10 + ord(s), s) for s in "abc" for n in range(3)])
        self.assertEqual(names(send(query=LeaseQuery(3, 2, {"a": 0}))), ["b0", "b1", "c0"])

    def test_an_entry_needs_all_its_keys_unseen_and_adds_none_if_refused(self):
        send = self.worker("w")
        reply = send(
            entries=[
                request("1", keys="ab"),
                request("2", keys="cb"),
                request("3", keys="ad"),
                request("4", keys="ab"),
                request("5", keys="cd"),
            ]
        )
        self.assertEqual(reply.refused, {1: 2, 2: 1, 3: 3})
        self.assertEqual(reply.queued, 2)

    def test_batches_of_any_size_commit_whole(self):
        send, items = self.worker("w"), []
        for size in (1, 7, 8, 9, 63, 64, 65, 137):
            wanted = [f"{size} {n}" for n in range(size)]
            items += [name.encode() for name in wanted]
            entries = [request(name, keys=[name]) for name in wanted]  # All of one rank.
            entries += [Entry(name.encode()) for name in wanted] + entries[: size % 2]
            reply = send(entries=entries, query=LeaseQuery(size - 1, size))
            self.assertEqual(reply.refused, {2 * size: 1} if size % 2 else {})
            rest = send(finished=[stored.id for stored in reply.leased], query=LeaseQuery(9, 9))
            self.assertEqual(names(reply) + names(rest), wanted)
            self.assertEqual(send(finished=[rest.leased[0].id]).unfinished, 0)
        self.assertEqual([data for _, data in self.store().items(0, 999)], items)

    def test_items_are_read_back_in_order_from_any_position(self):
        send = self.worker("w")
        send(entries=[Entry(b"\x00one"), Entry(b"two", (digest(b"k"),)), Entry(b"")])
        send(entries=[Entry(b"again", (digest(b"k"),)), Entry(b"\xff")])
        self.assertEqual(self.store().items(0, 2), [(1, b"\x00one"), (2, b"two")])
        self.assertEqual(self.store().items(2, 9), [(3, b""), (4, b"\xff")])

    def test_failed_requests_wait_for_a_retry(self):
        send = self.worker("w")
        first, second = send(
            entries=[request("x", 1), request("y", 2)], query=LeaseQuery(2, 2)
        ).leased
        reply = send(finished=[first.id], failed=[(second.id, "né")], query=LeaseQuery(2, 2))
        self.assertEqual((names(reply), reply.unfinished), ([], 0))
        self.assertEqual(self.store().status(), Status(0, 0, 1, 1, 0, 1))
        self.assertEqual(self.store().failures(5), [(b"y", "né")])
        self.assertEqual(self.store().retry(), 1)
        [again] = send(query=LeaseQuery(2, 2)).leased
        self.assertEqual((again.id, bool(again.replayed)), (second.id, True))

    def test_a_silent_workers_requests_go_to_another_and_its_late_batch_is_refused(self):
        silent = self.store(create=True)
        silent.join("silent", 0.05)
        [held] = silent.exchange("silent", Batch([request("x")], query=LeaseQuery(1))).leased
        if not silent.local:
            silent._closing.set()  # No more renewals.
        time.sleep(0.15)
        [taken] = self.worker("other")(query=LeaseQuery(1)).leased
        self.assertEqual((taken.id, bool(taken.replayed), taken.crashes), (held.id, True, 1))
        with self.assertRaises(SessionLost):
            silent.exchange("silent", Batch([Entry(b"late"), request("child")], [held.id]))
        self.assertEqual(self.store().status()[:5], (0, 1, 0, 0, 0))

    def test_after_two_crashes_only_the_named_suspect_is_blamed(self):
        self.worker("seed")(entries=[request("guilty", 1), request("bystander", 2)])
        for number in range(4):
            send = self.worker(f"w{number}")
            send(suspect=send(query=LeaseQuery(2, 2)).leased[0].id)
            self.store().leave(f"w{number}", crashed=True)
        self.assertEqual(
            [s.crashes for s in self.worker("last")(query=LeaseQuery(2, 2)).leased], [4, 2]
        )

    def test_values_reach_the_other_workers_once(self):
        one, two = self.worker("1"), self.worker("2")
        self.assertEqual(one(values={"a": b"1", "b": b"1"}).values, {})
        reply = two(values={"b": b"2"})
        self.assertEqual(reply.values, {"a": b"1"})
        self.assertEqual(two(version=reply.version).values, {})
        self.assertEqual(one(version=1).values, {"b": b"2"})

    def test_workers_share_a_slots_concurrency(self):
        one, two = self.worker("1"), self.worker("2")
        query = LeaseQuery(9, 9, limit=5)
        first = one(entries=[request(str(n), n) for n in range(20)], query=query)
        self.assertEqual(len(first.leased), 3)
        self.assertEqual(names(two(query=query)), [], "the first comer has the whole slot")
        one(claims={"a": 3})
        self.assertEqual(len(two(query=query).leased), 2)
        self.assertEqual(len(one(claims={"a": 2}, query=query).leased), 1)

    def test_a_whole_slot_is_kept_from_others_while_its_holder_lingers(self):
        one, two = self.worker("1"), self.worker("2")
        query = LeaseQuery(9, 9, limit=1, limits={"a": 2})
        one(entries=[request(str(n), n) for n in range(9)])
        self.assertEqual(names(one(claims={"a": WHOLE_SLOT}, query=query)), ["0", "1"])
        self.store().leave("1", linger=LONG)
        self.assertEqual(names(two(query=query)), [])
        self.store().leave("1")
        self.assertEqual(names(two(query=query)), ["0", "1"])

    def test_agrees_with_a_model(self):
        for seed in range(4):
            self.wipe()
            self.follow_model(random.Random(seed))

    def follow_model(self, dice):
        store, turns = self.store(create=True), iter(dice.sample(range(-9999, 9999), 2000))
        held = {worker: {} for worker in "xyz"}
        queued, seen, failed, done, items = set(), set(), set(), 0, []
        for worker in held:
            store.join(worker, LONG)
        for step in range(150):
            worker = dice.choice("xyz")
            batch = Batch(
                query=LeaseQuery(dice.randint(0, 5), dice.randint(1, 3), {"a": dice.randint(0, 1)})
            )
            refused = set()
            for index in range(dice.randint(0, 5)):
                key = str(dice.randint(0, 500))
                entry = request(
                    f"{step}.{index}", next(turns), dice.choice("abcd"), dice.randint(0, 1), [key]
                )
                if dice.random() < 0.2:
                    entry = Entry(entry.data, entry.keys)
                batch.entries.append(entry)
                if key in seen:
                    refused.add(index)
                elif entry.slot:
                    queued.add(entry)
                else:
                    items.append(entry.data)
                seen.add(key)
            for number in list(held[worker]):
                fate = dice.random()
                if fate < 0.5:
                    batch.finished.append(number)
                    del held[worker][number]
                    done += 1
                elif fate < 0.6:
                    batch.failed.append((number, "why"))
                    failed.add(held[worker].pop(number))
                elif fate < 0.7:
                    batch.released.append(number)
                    queued.add(held[worker].pop(number))
            by_slot = {}
            for entry in sorted(queued, key=lambda entry: entry.rank):
                by_slot.setdefault(entry.slot, []).append(entry)
            query = batch.query
            offers = [
                queue[: query.overrides.get(slot, query.per_slot)]
                for slot, queue in by_slot.items()
            ]
            offers, expected = [offer for offer in offers if offer][: query.total], []
            while offers:
                share = math.ceil((query.total - len(expected)) / len(offers))
                expected += offers.pop(0)[:share]

            reply = store.exchange(worker, batch)
            self.assertEqual(set(reply.refused), refused)
            self.assertEqual([s.data for s in reply.leased], [e.data for e in expected])
            queued -= set(expected)
            held[worker].update(zip([s.id for s in reply.leased], expected, strict=True))

            if dice.random() < 0.1:
                store.leave(worker, crashed=True)
                store.join(worker, LONG)
                queued.update(held[worker].values())
                held[worker].clear()
            if dice.random() < 0.05:
                self.assertEqual(store.retry(), len(failed))
                queued, failed = queued | failed, set()
            leased = sum(map(len, held.values()))
            self.assertEqual(
                store.status(), (len(queued), leased, done, len(failed), len(items), 3)
            )
        self.assertEqual([data for _, data in store.items(0, 9999)], items)


class SqliteStoreTests(StoreContract, InSqlite, SynchronousTestCase):
    pass


class RedisStoreTests(StoreContract, InRedis, SynchronousTestCase):
    pass
