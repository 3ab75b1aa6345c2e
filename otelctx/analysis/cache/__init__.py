"""The one model of the cache. It judges each call as it comes, and replays recorded calls for the plan.

| Module | Holds |
|---|---|
| `footprint` | A prompt as a row of hashed units, in the order in which the provider reads them |
| `index` | The prefixes that were sent, and until when the provider's rules keep each one |
| `ruler` | The tokens up to any unit, learnt from usage |
| `lengths` | How much of one call was repeated, shared, readable and read |
| `repeats` | The text that a call sends again, wherever it now stands |
"""
