"""Totals an invoice. Amounts are in cents."""


def total(lines, tax_percent):
    net = sum(lines)
    return net + net * tax_percent // 100
