import unittest
from decimal import Decimal

from convert import from_euros


class Convert(unittest.TestCase):
    def test_euros_stay_as_they_are(self):
        self.assertEqual(from_euros(Decimal(5), "EUR"), 5)
