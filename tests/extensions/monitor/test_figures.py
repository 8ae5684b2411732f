from dataclasses import dataclass

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Field, Item
from crawlkit.extensions.monitor.figures import KEPT, Figures, Tally, quantile


class FiguresTests(SynchronousTestCase):
    def test_a_tally_stays_small_keeps_its_total_and_finds_a_busy_name_that_came_late(self):
        tally = Tally()
        for number in range(20_000):
            tally.row(number)[200] += 1 + (number < 1_000) * 9
            if number > 10_000 and number % 100 == 0:
                tally.row("late")[200] += 1
        self.assertLessEqual(len(tally.rows), 2 * KEPT)
        self.assertEqual(tally.total(), {200: 29_099})
        self.assertEqual(tally.rows["late"], {200: 99})

    def test_the_usual_fields_are_exact_among_many_rare_ones(self):
        figures = Figures()
        for number in range(5):
            figures.count_fields({"title": 1} | {(number, n): 1 for n in range(2_000)})
        self.assertEqual(figures.fields.rows["dict", "title"], {"filled": 5})
        self.assertEqual(figures.classes.rows, {"dict": {"items": 5}})

    def test_quantiles_are_near_the_true_ones(self):
        figures = Figures()
        self.assertIsNone(quantile(figures.latencies, 0.5))
        for number in range(1, 1001):
            figures.count_latency(number / 1000)
        self.assertAlmostEqual(quantile(figures.latencies, 0.5), 0.5, delta=0.01)
        self.assertAlmostEqual(quantile(figures.latencies, 0.95), 0.95, delta=0.01)

    def test_a_declared_field_that_is_never_set_is_counted_as_empty(self):
        class Book(Item):
            title = Field()
            isbn = Field()

        @dataclass
        class Tag:
            names: list
            shown: bool = False

        figures = Figures()
        figures.count_fields(Book(title="a"))
        figures.count_fields(Tag([]))
        filled = {key: row["filled"] for key, row in figures.fields.rows.items()}
        self.assertEqual(
            filled,
            {("Book", "title"): 1, ("Book", "isbn"): 0, ("Tag", "names"): 0, ("Tag", "shown"): 1},
        )
