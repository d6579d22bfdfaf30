import unittest

from shop.total import total


class Total(unittest.TestCase):
    def test_empty_basket(self):
        self.assertEqual(str(total([], "0.19")), "0.00")

    def test_half_a_cent_rounds_up(self):
        self.assertEqual(str(total(["1.50", "1.00"], "0.19")), "2.98")
