"""The line of the user's own source that puts a region in a prompt.

A region is known only by the keyed digests of the static sentences on either side of it. So the repository's files are
hashed in the same way, and the placeholder that stands between those sentences is the source:

    the calls                    prompts/system.j2
    5f1c09aa    static           230  Escalate refunds over $500.
    ........    a counter        231  Queue depth: {{ depth }}       <-
    b7e2410d    static           232  Answer in the customer's language.

| Module | Answers |
|---|---|
| `files` | Which files may be read? |
| `search`, `sieve` | Which few of them hold any of those sentences? |
| `passages`, `code` | What text does such a file make, and where are its placeholders? |
| `references` | Which of those are put together, by an include or a variable? |
| `sentences` | Which chunks would that text have in a prompt? |
| `matching` | Which placeholder is each region's? |
| `finder` | Which match is the best, and what is said if there is none? |

Nothing in an observed application imports this, and nothing that it reads is stored.
"""

from otelctx.repository.finder import Finder

__all__ = ["Finder"]
