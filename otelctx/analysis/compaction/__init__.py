"""Compactions: finding them, measuring them, and noticing when they bring no progress.

A call passes these stages once, in this order. `tracking` runs the last three.

| Stage | Modules | Answers |
|---|---|---|
| Place | `side_calls` | Does this request carry another conversation's history as text? |
| | `summaries`, `replacements` | Has a summary replaced its history, whether or not the summariser was seen? |
| Detect | `detection` | Which compactions does the call show, and what did each free, keep and cost? |
| | `clearing`, `failures` | Were old results cleared? Did a summariser fail? |
| Measure progress | `progress` | Is what the call added to the context new, or a repeat? |
| Judge | `thrash`, `culprits` | Has the branch stopped making progress, and what is to blame? |
"""
