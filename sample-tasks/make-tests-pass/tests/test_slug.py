import unittest

from slug import slug


class Slug(unittest.TestCase):
    def test_plain(self):
        self.assertEqual(slug("Hello, world"), "hello-world")

    def test_accents(self):
        self.assertEqual(slug("Café menu"), "cafe-menu")
