"""Reading what `verify` reports."""


def row(report, quantity):
    return report.table.set_index("quantity").loc[quantity]


def failed(report):
    return set(report.table.quantity[~report.table.ok])
