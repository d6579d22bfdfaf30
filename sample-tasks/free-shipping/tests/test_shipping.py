import unittest

from shipping import shipping


class ShippingTest(unittest.TestCase):
    def test_small_order(self):
        self.assertEqual(shipping(1200), 495)

    def test_free_from_fifty(self):
        self.assertEqual(shipping(5000), 0)
