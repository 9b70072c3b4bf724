"""Questions about a fitted model, each answered once for every kind of fit."""
