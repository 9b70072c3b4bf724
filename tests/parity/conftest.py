import pytest

import logitree as lt


@pytest.fixture
def against(r, tmp_path):
    """Verifies a fit against the model that some code makes in stock R."""

    def check(fit, code, **inputs):
        path = str(tmp_path / "model.rds")
        r(
            f"w <- carData::Womenlf; h <- MASS::housing; saveRDS({{ {code} }}, path); 0",
            path=path,
            **inputs,
        )
        return lt.verify(fit, against=path)

    return check
