import unittest

from pages import title


class Title(unittest.TestCase):
    def test_from_file_name(self):
        self.assertEqual(title("getting-started.md"), "Getting started")
