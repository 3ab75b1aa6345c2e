"""Everything that varies in a prompt, found at once from many calls.

    call 1      call 2      call 3      the template
    Ann         Bob         Ann         a name, by group
    rules...    rules...    rules...    static
    10:01       10:02       10:04       a timestamp, on every call

| Module | Answers |
|---|---|
| `grouping` | Which calls are built alike? |
| `alignment` | Which chunks do all of them have, and what stands between those? |
| `section` | Which of those gaps are one region, how often does it change, and what does it look like? |
| `regions` | Where is each region in the prompt, and which problems does it cause? |
"""
