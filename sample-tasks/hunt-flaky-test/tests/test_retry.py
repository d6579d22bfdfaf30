import unittest

from retry import delays


class Delays(unittest.TestCase):
    def test_double_up_to_the_longest(self):
        self.assertEqual(delays(4, longest=5), [1, 2, 4, 5])
