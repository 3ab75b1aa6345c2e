"""What losses come to over many calls: statuses, notices, the waste alert, comparisons and the all-clear."""
