"""Names for the tests that many attention exercises have, for a rung's `owner`. Any string will do."""

VALUES = "values"
RAGGED = "ragged"
CAUSAL = "causal"
LOGSUMEXP = "L"
SECOND = "second output"
STRIDES = "strides"
EXTREMES = "extremes"
