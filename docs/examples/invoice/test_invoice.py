import unittest

from invoice import total


class TotalTest(unittest.TestCase):
    def test_tax_is_rounded_to_the_nearest_cent(self):
        assert total([999], tax_percent=19) == 1189
