"""Compactions: finding them, measuring them, and noticing when they go round in circles.

| Module | Answers |
|---|---|
| `side_calls` | Does this request carry another conversation's history as text? |
| `summaries` | Has a summary replaced this request's history? |
| `replacements` | Has one, although no summariser was seen? |
| `reporting` | What did that free, keep, put back and cost? |
| `clearing` | Were old tool results cleared, and did that pay? |
| `failures` | Was a summariser refused or cut off? |
| `tracking` | Which of those does this call show? |
| `thrash` | Do these events follow each other too closely? |
| `culprits` | If so, what is to blame? |
"""
