"""Operations built on fits and finished runs: audit, refit, thresholds and import."""
