"""Read files on HTTP servers and in S3 buckets, through a disk cache."""
