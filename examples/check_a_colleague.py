"""Why does a colleague's R model of housing satisfaction (MASS::housing) differ from ours?"""

from pathlib import Path

import logitree as lt

theirs = Path(__file__).with_name("colleague.rds")
housing = lt.r_dataset("housing", "MASS")

report = lt.verify(lt.polr("Sat ~ Infl + Cont", housing, weights="Freq"), against=theirs)
print(report)
assert not report.ok

# The report points to another baseline for Infl.
housing["Infl"] = housing.Infl.cat.reorder_categories(["High", "Low", "Medium"])
report = lt.verify(lt.polr("Sat ~ Infl + Cont", housing, weights="Freq"), against=theirs)
print(report)
assert report.ok
