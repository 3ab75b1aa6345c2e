"""Everything that varies in a prompt, found at once from many calls.

    call 1      call 2      call 3      the template
    Ann         Bob         Ann         a name, by group
    rules...    rules...    rules...    static
    10:01       10:02       10:04       a timestamp, on every call

| Module | Answers |
|---|---|
| `grouping` | Which calls are built alike? |
| `alignment` | Which chunks do all of them have, and what stands between those? |
| `regions` | How often does each of those gaps change, and what does it look like? |
"""
